// Routes the URL hash to a view, refreshes it periodically, and shows a warning when the dam's state is unknown.

import { isUnacknowledged, listGroupLeaders } from "./alerts.js";
import { ConnectionError, getJson } from "./api.js";
import { createChannelView } from "./channel.js";
import { createCompareView } from "./compare.js";
import { attachDialogs } from "./dialogs.js";
import { createElement, getById } from "./dom.js";
import { createEventView, renderEventNotice } from "./event.js";
import { createInspectionView } from "./inspection.js";
import { createLogView } from "./log.js";
import { loadOfflineCopy, updateOfflineCopy } from "./offline.js";
import { createOverviewView } from "./overview.js";
import { createPlanView } from "./plan.js";
import { createProfileView } from "./profile.js";
import { createResponseView } from "./response.js";
import { attachQueue, updateQueue } from "./queue.js";
import { createRoundView } from "./round.js";
import { hasSessionEnded, logOut } from "./session.js";
import { deriveSiteState, formatEmergencyTitle, formatWarning } from "./verdict.js";
import { formatTime, setTimeZone, syncClock } from "./format.js";

const REFRESH_INTERVAL_MS = 5000;
const emergencyNotice = createElement("a", { href: "#", id: "emergency-notice", role: "alert", hidden: true });
let lastOverview,
  site,
  view,
  refreshTimer,
  latestRequestId = 0;

function openView() {
  if (hasSessionEnded) return;
  const [path, query] = location.hash.slice(1).split("?");
  const [name, encodedChannel] = path.split("/");
  const viewFactories = {
    channel: () => createChannelView(decodeURIComponent(encodedChannel), new URLSearchParams(query)),
    compare: () => createCompareView(new URLSearchParams(query)),
    event: () => createEventView(refreshOverview),
    inspection: createInspectionView,
    log: createLogView,
    profile: () => createProfileView(decodeURIComponent(encodedChannel), new URLSearchParams(query)),
    response: () => createResponseView(decodeURIComponent(encodedChannel), new URLSearchParams(query)),
    views: createPlanView,
    round: () => createRoundView(refreshOverview, Number(new URLSearchParams(query).get("unsent"))),
  };
  view?.close?.();
  view = Object.hasOwn(viewFactories, name) ? viewFactories[name]() : createOverviewView();
  document.querySelector("main").replaceChildren(view.element);
  for (const link of document.querySelectorAll("nav a[href^='#']"))
    link.ariaCurrent = link.hash.slice(1) === path ? "page" : null;
  scrollTo(0, 0);
  if (site?.lost) renderPage(); // the last known state, without waiting for a request that may time out
  refreshOverview();
}

async function refreshOverview() {
  const requestId = ++latestRequestId;
  const response = await getJson("overview").catch((error) => error);
  const offlineCopy = !lastOverview && response instanceof ConnectionError && (await loadOfflineCopy());
  if (requestId !== latestRequestId) return;
  if (!(response instanceof Error)) {
    lastOverview = response;
    setTimeZone(lastOverview.timezone);
    syncClock(lastOverview.now);
    updateOfflineCopy(lastOverview);
  } else if (offlineCopy) {
    lastOverview = offlineCopy.overview;
    setTimeZone(lastOverview.timezone);
    syncClock(lastOverview.now + Date.now() - offlineCopy.receivedAt);
  }
  site = deriveSiteState(lastOverview, response instanceof Error ? response.message : "");
  await renderPage();
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refreshOverview, REFRESH_INTERVAL_MS);
}

async function renderPage() {
  const unacknowledgedCount = listGroupLeaders(site.alerts).filter(isUnacknowledged).length;
  const emergencyTitle = formatEmergencyTitle(site);
  const emergencyPrefix = emergencyTitle && "EMERGENCY · ";
  emergencyNotice.textContent = emergencyTitle;
  emergencyNotice.hidden = !emergencyTitle || view.element.matches(".overview"); // that has its verdict
  document.title = `${emergencyPrefix}${site.unknown ? "State unknown · " : ""}${unacknowledgedCount ? `(${unacknowledgedCount}) ` : ""}${site.name} · damsight`;
  document.body.classList.toggle("unknown-state", Boolean(site.unknown));
  getById("site").textContent = site.name;
  renderEventNotice(getById("event-notice"), site);
  getById("to-event").hidden = !site.channels.length;
  getById("fleet").hidden = !site.hub;
  getById("reading").hidden = getById("to-round").hidden = !site.mayEnter || !site.channels.length;
  getById("to-inspection").hidden = !site.schedule?.some(({ kind }) => kind === "item");
  getById("to-settings").hidden = !site.orders;
  getById("log-out").hidden = !site.user;
  getById("log-out").title = `${site.user}, ${site.role}`;
  getById("lost").textContent = formatWarning(site);
  getById("lost").hidden = !getById("lost").textContent;
  if (!lastOverview) return;
  updateQueue(site);
  getById("updated").textContent = formatTime(site.now);
  getById("updated").dataset.zone = site.timezone;
  getById("failed").textContent = "";
  try {
    await view.update(site);
  } catch (error) {
    if (!site.lost) getById("failed").textContent = `Part of this view could not be loaded. ${error.message}`;
  }
}

getById("lost").after(emergencyNotice);
getById("log-out").onclick = logOut;
attachDialogs(() => site, refreshOverview);
attachQueue(refreshOverview);
addEventListener("hashchange", openView);
addEventListener("online", refreshOverview);
document.addEventListener("visibilitychange", () => document.hidden || refreshOverview()); // such as a phone leaving standby
openView();
