// The audit log of the whole site, or of one channel.

import { getJson } from "./api.js";
import { createChannelLink, createElement, createTable, updateChildren } from "./dom.js";
import { runWhileBusy } from "./forms.js";
import { formatDateTime } from "./format.js";

const COLUMNS = [
  ["when", "When"],
  ["event", "What"],
  ["name", "Channel"],
  ["by", "Who"],
  ["note", "Why"],
];
const PAGE_SIZE = 100;

export function createLogView(channel = "") {
  const rows = createElement("tbody");
  const olderButton = createElement("button.older", { type: "button", hidden: true }, "Show older");
  const download = createElement(
    "a.button",
    { href: `log.csv?${new URLSearchParams({ channel })}`, download: true },
    "Download CSV",
  );
  let entries = [],
    channelNames = new Set(); // an entry may instead name an inspection item or a failure mode
  const renderRows = () =>
    updateChildren(
      rows,
      entries.length
        ? entries.map((entry) => createRow(entry, channelNames))
        : createElement("tr", {}, createElement("td.empty", { colspan: 5 }, "Nothing has happened yet.")),
    );
  olderButton.onclick = () =>
    runWhileBusy(olderButton, async () => {
      const before = entries.at(-1).number;
      const page = await getJson("log", { channel, limit: PAGE_SIZE, before }).catch(() => null);
      if (!page || entries.at(-1).number !== before) return; // a refresh has reset the list
      entries = [...entries, ...page];
      olderButton.hidden = page.length < PAGE_SIZE;
      renderRows();
    });
  return {
    element: createElement(
      `section.panel.log.${channel ? "of-channel" : "of-site"}`,
      {},
      createElement("div.title", {}, createElement("h2", {}, "Log"), download),
      createTable(COLUMNS, rows),
      olderButton,
    ),
    async update(site) {
      channelNames = new Set(channel ? [channel] : site.channels.map(({ name }) => name));
      const page = await getJson("log", { channel, limit: PAGE_SIZE });
      const overlapIndex = entries.findIndex((entry) => entry.number === page.at(-1)?.number);
      if (overlapIndex < 0) olderButton.hidden = page.length < PAGE_SIZE;
      entries = overlapIndex < 0 ? page : [...page, ...entries.slice(overlapIndex + 1)];
      renderRows();
    },
  };
}

const createRow = ({ at, event, kind, level, channel, time, by, note }, channelNames) =>
  createElement(
    "tr",
    {},
    createElement("td.when", {}, formatDateTime(at)),
    createElement(
      "td.event",
      {},
      createElement("b", {}, event),
      (kind || level) && createElement("small", {}, ` ${kind} ${level}`),
    ),
    createElement("td.name", {}, channelNames.has(channel) ? createChannelLink(channel) : channel),
    createElement("td.by", {}, by && createElement("bdi", {}, by)),
    createElement(
      "td.note",
      {},
      note,
      time != null &&
        (!by || !kind || event === "event declared") &&
        createElement("small", {}, `${(level && !kind) || event.startsWith("event ") ? "as" : "reading"} of ${formatDateTime(time)}`),
    ),
  );
