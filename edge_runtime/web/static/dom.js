// DOM helpers. Strings always become text nodes, so a name or note cannot inject markup.

const SVG_TAGS = ["svg", "path", "rect", "circle", "text"];

export const getById = (id) => document.getElementById(id);
export const cloneTemplate = (id) => getById(id).content.firstElementChild.cloneNode(true); // of a template in index.html

export function createElement(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = SVG_TAGS.includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  if (classes.length) node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value != null) node.setAttribute(key, value === true ? "" : value);
  }
  node.append(...flattenChildren(children));
  return node;
}

// Replaces only the children that differ, so that a refresh preserves focus and text selection.
export function updateChildren(parent, ...children) {
  const newNodes = flattenChildren(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const oldNodes = [...parent.childNodes];
  newNodes.forEach((child, index) => {
    if (!oldNodes[index]) parent.append(child);
    else if (!oldNodes[index].isEqualNode(preserveOpenDetails(oldNodes[index], child)))
      oldNodes[index].replaceWith(child);
  });
  oldNodes.slice(newNodes.length).forEach((child) => child.remove());
}

// Returns `newNode`, with its <details> expanded if that of `oldNode` is.
function preserveOpenDetails(oldNode, newNode) {
  const wasOpen = oldNode.querySelector?.("details")?.open;
  if (wasOpen && newNode.querySelector?.("details")) newNode.querySelector("details").open = true;
  return newNode;
}

const flattenChildren = (children) =>
  children.flat(3).filter((child) => child !== false && child != null && child !== "");

// Each status has an icon and a label, so that none depends on colour alone.
export const STATUS_ICONS = {
  alarm: "▲",
  watch: "◆",
  fault: "✕",
  silent: "■",
  unrated: "?",
  waiting: "…",
  normal: "✓",
  over: "↩",
  unset: "○",
  unknown: "?",
  withdrawn: "–",
};

export const createIcon = (status) => createElement("span.sign", { "aria-hidden": "true" }, STATUS_ICONS[status]);
export const createBadge = (status, label = status) =>
  createElement(`span.badge.${status}`, {}, createIcon(status), label);
export const createChannelBadge = ({ status, role, emergency }) =>
  createBadge(status, emergency ? "emergency" : status === "normal" && role !== "point" ? "reporting" : status);
export const createManualIcon = () =>
  createElement("span.by-hand", { role: "img", "aria-label": "read by hand", title: "Read by hand" }, "✎ ");
export const createDialogButton = (dialog, context, label, tag = "button") =>
  createElement(tag, { type: "button", "data-dialog": dialog, "data-about": JSON.stringify(context) }, label);
export const createChannelLink = (name) => createElement("a", { href: `#channel/${encodeURIComponent(name)}` }, name);

export function createTable(columns, body) {
  const head = columns.map(([className, title]) => createElement(`th.${className}`, { scope: "col" }, title));
  return createElement("table", {}, createElement("thead", {}, createElement("tr", {}, head)), body);
}
