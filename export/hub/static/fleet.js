// Every site in one table, the worst first.

import { getJson } from "../static/api.js";
import { createBadge, createElement, createIcon, createTable, updateChildren } from "../static/dom.js";
import { formatAge, formatCount, formatDateTime, formatTime, setTimeZone, syncClock } from "../static/format.js";
import { hasRole, logOut } from "../static/session.js";
import { openFleetEventForm } from "./events.js";
import { sendSigned } from "./signed.js";
import { createLevel, createNewestReading, createRecordLines } from "./summary.js";

const REFRESH_INTERVAL_MS = 10_000;
const COLUMNS = [
  ["status", "State"],
  ["name", "Site"],
  ["level", "Level"],
  ["reading", "Newest reading"],
  ["age", "Last contact"],
  ["model", "Model"],
  ["open", "Open alerts"],
  ["misfit", "Recent error"],
];
const getById = (id) => document.getElementById(id);
const [search, rows] = [document.querySelector("input"), createElement("tbody")];
const expandedSites = new Set(); // the sites whose trends are shown
let fleet, refreshTimer;

function findMatchingSites() {
  const getSearchText = (site) =>
    [
      site.site,
      site.state,
      site.emergency && "emergency",
      site.silent && "silent",
      site.handling,
      site.due && "due",
      (site.overdue_readings || site.overdue_inspections) && "overdue",
      site.event && `event ${site.event.event.kind}`,
      site.model,
    ]
      .filter(Boolean)
      .join(" ")
      .toLowerCase();
  const query = search.value.trim().toLowerCase();
  const matchesQuery = (text) => (query === "due" ? text.replace("overdue", "") : text).includes(query);
  return fleet.sites.filter((site) => matchesQuery(getSearchText(site)));
}

function renderSites() {
  const matches = findMatchingSites();
  getById("declare-event").hidden = !fleet.hub.key || !hasRole(fleet.role, "reader");
  getById("end-event").hidden = !fleet.hub.key || !hasRole(fleet.role, "engineer") || !matches.some((site) => site.event);
  updateChildren(
    rows,
    matches.length
      ? matches.map(createRow)
      : createElement("tr", {}, createElement("td.empty", { colspan: COLUMNS.length }, "No sites.")),
  );
}

const createRow = (site) =>
  createElement(
    "tr",
    {},
    createElement("td.status", {}, createBadges(site)),
    createElement(
      "td.name",
      {},
      createSiteActions(site),
      createElement("a", { href: `site/${site.id}/` }, site.site),
      site.remarks.map((text) => createElement(text.startsWith("REFUSED") ? "small.error" : "small", {}, text)),
      createRecordLines(site),
      createTrendDetails(site),
    ),
    createElement("td.level", {}, createLevel(site, fleet.now)),
    createElement("td.reading", {}, createNewestReading(site, fleet.now)),
    createElement(
      "td.age",
      { title: site.heard && formatDateTime(site.heard) },
      site.heard ? formatAge(fleet.now - site.heard) : "never",
    ),
    createElement("td.model", {}, site.model ?? "no model", site.due && createBadge("watch", "due")),
    createElement(
      "td.open",
      {},
      [site.alarms && formatCount(site.alarms, "alarm"), site.watches && `${site.watches} on watch`]
        .filter(Boolean)
        .join(", "),
      site.handling && createElement(site.handling === "unacknowledged" ? "small.waits" : "small", {}, site.handling),
    ),
    createElement(
      "td.misfit",
      { title: "In standard deviations of the band: about 1 for a sound model" },
      site.error?.toFixed(1),
    ),
  );

function createBadges({ state, kind, silent, emergency }) {
  if (emergency) return [createBadge("alarm", "emergency"), silent && createBadge("silent")];
  const isDamState = kind === "behaviour" || !["alarm", "watch"].includes(state);
  const first = isDamState
    ? createBadge(state === "unknown" ? "unrated" : state, state)
    : createBadge("fault", `${kind} ${state}`);
  return [first, silent && state !== "silent" && createBadge("silent")];
}

const createSiteActions = ({ id, site, silent, running, takes_orders_from: keys }) =>
  createElement(
    "span.tools",
    {},
    keys.includes(fleet.hub.key) &&
      createElement("a", { href: `site/${id}/settings`, "aria-label": `Settings of ${site}` }, "Settings"),
    (silent || !running) &&
      hasRole(fleet.role, "engineer") &&
      createElement("button", { type: "button", "data-site": site, "aria-label": `Remove ${site}` }, "Remove"),
  );

const createTrendDetails = ({ site, trend_summary: summary, trends: lines }) =>
  summary &&
  createElement(
    "details",
    { "data-site": site, open: expandedSites.has(site) },
    createElement("summary", {}, summary),
    Object.entries(lines).map(([point, text]) => createElement("small", {}, `${point}: ${text}`)),
  );

function createBanner({ sites, hub: { hearing: isReceiving, problems, warnings } }) {
  const countSites = (predicate) => sites.filter(predicate).length;
  const alarms = countSites((site) => site.alarms && site.kind === "behaviour");
  const faults = countSites((site) => site.alarms) - alarms;
  const [silent, due] = [countSites((site) => site.silent), countSites((site) => site.due)];
  const [watches, normal] = ["watch", "normal"].map((state) => countSites((site) => site.state === state));
  const events = countSites((site) => site.event);
  const overdue = countSites((site) => site.overdue_readings || site.overdue_inspections);
  const refusals = sites.reduce((count, site) => count + site.refused_orders, 0);
  const problemTexts = [
    ...Object.entries(problems).map(([part, text]) => `${part}: ${text}`),
    ...(isReceiving ? warnings : []),
  ];
  const emergencySites = sites.filter((site) => site.emergency).map((site) => site.site);
  const emergencyTitle = emergencySites.length > 0 && `Emergency at ${emergencySites.join(", ")}`;
  const title = [
    !isReceiving && "The hub hears nothing",
    alarms && `${formatCount(alarms, "site")} in alarm`,
    silent && `${formatCount(silent, "gateway")} silent`,
    events && `${formatCount(events, "site")} in event mode`,
    watches && `${formatCount(watches, "site")} on watch`,
    faults && `${formatCount(faults, "site")} with a fault`,
    refusals && formatCount(refusals, "refused order"),
    isReceiving && problemTexts.length && "the hub has a problem",
  ]
    .filter(Boolean)
    .map((phrase) => phrase.replaceAll(" ", "\u00a0"))
    .join(", ")
    .replace(/^t/, "T");
  const isAllNormal = sites.length > 0 && normal === sites.length;
  const isAlarm = emergencySites.length || alarms || faults || silent || !isReceiving;
  const status = isAlarm ? "alarm" : title ? "watch" : isAllNormal ? "normal" : "unrated";
  const isUrgent = sites.some((site) => site.emergency || (site.alarms && site.handling === "unacknowledged"));
  const notes = [
    emergencyTitle && title,
    isReceiving ? `${normal} of ${formatCount(sites.length, "site")} normal` : "What you see may be out of date",
    overdue && `${formatCount(overdue, "site")} with overdue readings or inspections`,
    due && `${formatCount(due, "model")} due for retraining`,
    ...problemTexts,
  ];
  return createElement(
    `div.verdict.${status}${isUrgent ? ".calls" : ""}`,
    {},
    createIcon(status),
    createElement(
      "h1",
      {},
      emergencyTitle || title || (isAllNormal ? "All sites normal" : sites.length ? "No alerts" : "No gateway has called yet"),
    ),
    createElement("p", {}, notes.filter(Boolean).join(" · ")),
  );
}

async function removeSite(site) {
  document.querySelector("dialog h2").textContent = `Remove ${site} from the fleet?`;
  if (await sendSigned("forget", { site }, fleet.user)) refreshFleet();
}

async function refreshFleet() {
  let isDisconnected = false;
  try {
    fleet = await getJson("fleet");
    setTimeZone(fleet.timezone);
    syncClock(fleet.now);
    getById("updated").textContent = formatTime(fleet.now);
    getById("updated").dataset.zone = fleet.timezone;
    document.title = `${fleet.sites.some((site) => site.emergency) ? "EMERGENCY · " : ""}Fleet · damsight`;
    updateChildren(getById("verdict"), createBanner(fleet));
    getById("own").href = `site/${fleet.hub.id}/`;
    getById("own").textContent = `The hub's alerts${fleet.hub.unacknowledged ? ` (${fleet.hub.unacknowledged})` : ""}`;
    getById("log-out").hidden = !fleet.user;
    renderSites();
  } catch {
    isDisconnected = true;
    getById("lost").textContent =
      `No contact with the hub.${fleet ? ` What you see is from ${formatDateTime(fleet.now)}.` : ""}`;
  }
  getById("lost").hidden = !isDisconnected;
  document.body.classList.toggle("lost", isDisconnected);
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refreshFleet, REFRESH_INTERVAL_MS);
}

document.querySelector(".fleet").append(createTable(COLUMNS, rows));
getById("log-out").onclick = logOut;
getById("declare-event").onclick = () => openFleetEventForm("declare_event", findMatchingSites(), fleet, refreshFleet);
getById("end-event").onclick = () => {
  const sites = findMatchingSites().filter((site) => site.event);
  openFleetEventForm("end_event", sites, fleet, refreshFleet);
};
search.addEventListener("input", renderSites);
rows.addEventListener("click", ({ target }) => target.matches("button") && removeSite(target.dataset.site));
rows.addEventListener(
  "toggle",
  ({ target }) => expandedSites[target.open ? "add" : "delete"](target.dataset.site),
  true,
);
refreshFleet();
