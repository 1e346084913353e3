// What the views of several channels share: their addresses, their buttons, and loading the data for an address.

import { getJson } from "./api.js";
import { createElement, updateChildren } from "./dom.js";

const MIN_RELOAD_INTERVAL_MS = 60_000; // a long period is too costly to reload at every scan

export const createComparisonLink = (parameters, label) =>
  createElement("a.button", { href: `#compare?${new URLSearchParams(parameters)}` }, label);
export const createProfileLink = (name, label = name) =>
  createElement("a.button", { href: `#profile/${encodeURIComponent(name)}` }, label);

// Returns the link from a card to the points of its `alerts` side by side: to their zone, if they share one.
export function createAlertViewLinks(alerts, channels) {
  const [{ kind, zone }] = alerts;
  const names = alerts.map(({ channel }) => channel).filter((name) => channels.has(name));
  if (kind !== "behaviour" || !(zone || names.length > 1)) return null;
  const selection = zone ? [["zone", zone]] : names.map((name) => ["channel", name]);
  const link = createComparisonLink([...selection, ["show", "scaled"]], zone ? `Plot zone ${zone}` : "Plot together");
  return createElement("div.view-links", {}, link);
}

// Returns the links from channel `name` to the views that show it, and a function that fills them in once.
export function createViewLinks(name) {
  const element = createElement("div.view-links");
  let structure;
  const listGroups = (groups) => Object.keys(groups).filter((group) => groups[group].includes(name));
  return {
    element,
    async update({ channels }) {
      structure ??= await getJson("structure");
      const hasLevel = channels.some((channel) => channel.role === "level" && channel.name !== name);
      updateChildren(
        element,
        hasLevel && createElement("a.button", { href: `#response/${encodeURIComponent(name)}` }, "Against the level"),
        createComparisonLink({ channel: name }, "Compare"),
        listGroups(structure.zone).map((zone) => createComparisonLink({ zone }, `Zone ${zone}`)),
        listGroups(structure.mode).map((mode) => createComparisonLink({ mode }, mode)),
        listGroups(structure.profile).map((profile) => createProfileLink(profile, `Profile ${profile}`)),
      );
    },
  };
}

// Keeps the parameters `query` in the address after `path`, and passes each response of `fetchData` to `onLoad`.
export function createLoader(path, query, fetchData, onLoad) {
  const errorMessage = createElement("p.error.remark", { role: "alert" });
  let latestRequestId = 0,
    loadedVersion,
    loadedAt = -Infinity;
  async function loadData() {
    const requestId = ++latestRequestId;
    const response = await fetchData().catch((error) => error);
    if (requestId !== latestRequestId) return;
    const hasFailed = response instanceof Error;
    errorMessage.textContent = hasFailed ? response.message : "";
    if (hasFailed) [loadedVersion, loadedAt] = [undefined, -Infinity]; // retried at the next refresh
    onLoad(hasFailed ? null : response);
  }
  return {
    errorMessage,
    // `changes` has a value, a list of values or null for each parameter.
    setParameters(changes, needsLoad = true) {
      for (const [key, values] of Object.entries(changes)) {
        query.delete(key);
        for (const value of [values ?? []].flat()) query.append(key, value);
      }
      history.replaceState(null, "", `#${path}?${query}`);
      if (needsLoad) loadData();
    },
    async update({ lost, version }) {
      if (lost || version === loadedVersion || performance.now() - loadedAt < MIN_RELOAD_INTERVAL_MS) return;
      [loadedVersion, loadedAt] = [version, performance.now()];
      await loadData();
    },
    close: () => latestRequestId++,
  };
}

// A row of buttons, of which the one for `selected` is pressed. `labels` has a label for each value.
export function createChoice(labels, selected, onSelect) {
  const buttons = Object.entries(labels).map(([value, label]) =>
    Object.assign(createElement("button", { type: "button", "aria-pressed": String(value === selected) }, label), {
      onclick: () => onSelect(value),
    }),
  );
  return createElement("div.choice", {}, buttons);
}
