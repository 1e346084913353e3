// The overview's panels on failure modes, and on the inspections and manual readings that are due.

import { createBadge, createChannelLink, createElement } from "./dom.js";
import { formatAge } from "./format.js";

const MAX_LISTED = 6; // lines of a list; the others are folded
const STATE_LABELS = { unrated: "not fully known" };

export const createLevelBadge = (level) =>
  createBadge(level === "emergency" ? "alarm" : level, STATE_LABELS[level] ?? level);

export const formatLastTime = ({ last_time: time }, now) => (time == null ? "never" : formatAge(Math.max(0, now - time)));

export const createPhotoList = (ids = []) =>
  ids.length > 0 &&
  createElement(
    "div.photos",
    {},
    ids.map((id, index) =>
      createElement(
        "a",
        { href: `photos/${id}.jpg` },
        createElement("img", { src: `photos/${id}.jpg`, alt: `Photo ${index + 1}`, loading: "lazy" }),
      ),
    ),
  );

// Returns the panel, or false for a site without failure modes.
export function createFailureModePanel(site) {
  const rows = (site.failure_modes ?? []).map((mode) => createModeRow(mode, site));
  return rows.length > 0 && createPanel("Failure modes", createElement("ul.modes", {}, rows));
}

// Returns the panel, or false if nothing is due.
export function createDuePanel(site) {
  const rows = (site.schedule ?? [])
    .filter(({ status }) => status !== "current")
    .sort((a, b) => (b.status === "overdue") - (a.status === "overdue"))
    .map((entry) => createDueRow(entry, site));
  return rows.length > 0 && createPanel("Due and overdue", createFoldedList("ul.due", rows));
}

const createPanel = (title, body) =>
  createElement("section.panel", {}, createElement("div.title", {}, createElement("h2", {}, title)), body);

const createFoldedList = (tag, items) => [
  createElement(tag, {}, items.slice(0, MAX_LISTED)),
  items.length > MAX_LISTED &&
    createElement(
      "details",
      {},
      createElement("summary", {}, `and ${items.length - MAX_LISTED} more`),
      createElement(tag, {}, items.slice(MAX_LISTED)),
    ),
];

function createModeRow({ name, description, state, action, channels, evidence, remarks }, { unknown }) {
  const title = channels.length ? createElement("a", { href: `#compare?${new URLSearchParams({ mode: name })}` }, name) : name;
  const lines = [
    ...evidence.map((text) => createElement("li", {}, text)),
    ...remarks.map((text) => createElement("li", {}, createElement("small", {}, text))),
  ];
  return createElement(
    "li",
    {},
    createElement("div.tags", {}, createLevelBadge(unknown && state === "normal" ? "unknown" : state), createElement("b", {}, title)),
    description && createElement("small", {}, description),
    action && createElement("p.action", {}, createElement("b", {}, "Action "), action),
    lines.length > 0 && createFoldedList("ul", lines),
  );
}

function createDueRow(entry, { now }) {
  const isItem = entry.kind === "item";
  return createElement(
    "li.tags",
    {},
    createBadge(entry.status === "overdue" ? "watch" : "waiting", entry.status),
    isItem ? createElement("a", { href: "#inspection" }, entry.name) : createChannelLink(entry.name),
    createElement("small", {}, `${isItem ? "inspected" : "read"}: ${formatLastTime(entry, now)}`),
  );
}
