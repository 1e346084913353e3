// The table of a channel's readings, the newest first, with buttons to correct or withdraw each.

import { getJson } from "./api.js";
import {
  createBadge,
  createDialogButton,
  createElement,
  createManualIcon,
  createTable,
  updateChildren,
} from "./dom.js";
import { runWhileBusy } from "./forms.js";
import { formatDateTime, formatNumber, roundRawValue } from "./format.js";
import { findReadingOrders } from "./orders.js";

const COLUMNS = [
  ["when", "Time"],
  ["measured", "Measured"],
  ["status", "Status"],
  ["note", "Record"],
  ["change", ""],
];
const PAGE_SIZE = 8;

export function createReadingsPanel(name) {
  const body = createElement("tbody");
  const olderButton = createElement("button.older", { type: "button", hidden: true }, "Show earlier readings");
  let readings = [],
    channel,
    site,
    until,
    latestRequestId = 0;
  const renderRows = (page) => {
    olderButton.hidden = page.length < PAGE_SIZE;
    updateChildren(
      body,
      readings.length
        ? readings.map((reading) => createRow(reading, channel, site))
        : createElement("tr", {}, createElement("td.empty", { colspan: 5 }, "No readings.")),
    );
  };
  olderButton.onclick = () =>
    runWhileBusy(olderButton, async () => {
      const requestId = latestRequestId;
      const page = await getJson("readings", { channel: name, limit: PAGE_SIZE, to: readings.at(-1).time - 1 }).catch(
        () => null,
      );
      if (!page || requestId !== latestRequestId) return;
      readings = [...readings, ...page];
      renderRows(page);
    });
  return {
    element: createElement(
      "section.panel.readings",
      {},
      createElement("div.title", {}, createElement("h2", {}, "Readings")),
      createTable(COLUMNS, body),
      olderButton,
    ),
    // Lists the readings backwards from `to`, the end of the plotted period.
    async update(latestSite, latestChannel, to) {
      const [requestId, limit] = [++latestRequestId, to === until ? Math.max(PAGE_SIZE, readings.length) : PAGE_SIZE];
      const page = await getJson("readings", { channel: name, limit, ...(to && { to }) });
      if (requestId !== latestRequestId) return;
      [readings, channel, site, until] = [page, latestChannel, latestSite, to];
      renderRows(page);
    },
  };
}

function createRow(
  { time, measured, lower, upper, status, reason, raw, manual, by, state, remark, earlier },
  channel,
  site,
) {
  const mayAct = site.mayAct && !channel.formula;
  const context = { channel: channel.name, time, seen: raw, was: raw == null ? state || status : roundRawValue(raw) };
  const historyParts = [
    raw != null && raw !== measured && `raw ${roundRawValue(raw)}`,
    earlier.length > 0 && `was ${earlier.map(roundRawValue).join(", then ")}`,
    by && `read by ${by}`,
  ];
  return createElement(
    "tr",
    {},
    createElement("td.when", {}, formatDateTime(time)),
    createElement(
      "td.measured",
      {},
      manual && status !== "withdrawn" && createManualIcon(),
      measured != null && `${formatNumber(measured, status === "fault" ? null : upper - lower)} ${channel.unit} `,
      state,
    ),
    createElement("td.status", { title: reason || null }, status && createBadge(status)),
    createElement(
      "td.note",
      {},
      remark && createElement("span", { dir: "auto" }, remark),
      historyParts.some(Boolean) && createElement("small", {}, historyParts.filter(Boolean).join(" · ")),
      findReadingOrders(site, channel.name, time).map(({ summary }) => createElement("p.doubt", {}, `Waiting: ${summary}`)),
    ),
    createElement(
      "td.change",
      {},
      mayAct && [
        createDialogButton("amend", { verb: "correct", ...context }, "Correct"),
        status !== "withdrawn" && createDialogButton("amend", { verb: "withdraw", ...context }, "Withdraw"),
      ],
    ),
  );
}
