// The overall status of the dam. It is "normal" only if every point is currently known to be normal.

import { isMuted, isUnacknowledged, listGroupLeaders } from "./alerts.js";
import { createElement, createIcon } from "./dom.js";
import { formatAge, formatCount, formatDateTime } from "./format.js";
import { hasRole } from "./session.js";

const EMPTY_OVERVIEW = { name: "damsight", alerts: [], channels: [], health: [] };
const MAX_NAMED_ALARMS = 3; // in the warning and the title

const formatNames = (names) =>
  names.slice(0, MAX_NAMED_ALARMS).join(", ") + (names.length > MAX_NAMED_ALARMS ? ", …" : "");

// Returns `lastOverview` with the statuses that may be stale set to unknown.
// `connectionError` is the message of the last failed refresh, or "" if it succeeded.
export function deriveSiteState(lastOverview, connectionError) {
  const site = lastOverview ?? EMPTY_OVERVIEW;
  const serviceFailure = site.health.find(({ name, ok }) => ok === false && ["Service", "Contact"].includes(name));
  const inputFailure = site.health.find((check) => check.stops_readings);
  const unknown =
    connectionError ||
    (serviceFailure
      ? `${serviceFailure.name}: ${serviceFailure.text}.`
      : inputFailure
        ? `No reading can arrive. ${inputFailure.name}: ${inputFailure.text}.`
        : "");
  const acceptsRequests = Boolean(lastOverview) && (!site.hub || Boolean(site.orders));
  const stale = Boolean(connectionError || serviceFailure);
  const invalidateChannel = (channel) =>
    unknown && channel.status === "normal" ? { ...channel, status: "unknown" } : channel;
  const invalidateCheck = (check) =>
    connectionError || (stale && check.ok) ? { ...check, ok: undefined, text: "unknown" } : check;
  return {
    ...site,
    lost: connectionError,
    unknown,
    stale,
    mayEnter: acceptsRequests && hasRole(site.role, "reader"),
    mayAct: acceptsRequests && hasRole(site.role, "engineer"),
    channels: site.channels.map(invalidateChannel),
    health: site.health.map(invalidateCheck),
  };
}

// Returns the warning for the top of every view, or "" if the state is known.
export function formatWarning({ unknown, lost, now, alerts }) {
  if (!unknown) return "";
  const alarms = alerts.filter((alert) => alert.active && alert.level === "alarm");
  const names = formatNames(alarms.map(({ channel, check }) => channel || check));
  return [
    `State unknown. ${unknown}`,
    lost && now && `What you see is from ${formatDateTime(now)}.`,
    alarms.length > 0 && `Last known: ${formatCount(listGroupLeaders(alarms).length, "alarm")} (${names}).`,
  ]
    .filter(Boolean)
    .join(" ");
}

// Returns "Emergency: P1, P2", or "" if there is none.
export function formatEmergencyTitle({ alerts }) {
  const names = alerts.filter((alert) => alert.emergency).map(({ channel, check }) => channel || check);
  return names.length ? `Emergency: ${formatNames(names)}` : "";
}

export function createVerdictBanner(site) {
  const { alerts, channels, now, unknown, stale } = site;
  const points = channels.filter((channel) => channel.role === "point");
  const normalCount = points.filter((point) => point.status === "normal").length;
  const [alarms, watches] = ["alarm", "watch"].map((level) =>
    listGroupLeaders(alerts).filter((alert) => alert.active && alert.level === level),
  );
  const returnedCount = listGroupLeaders(alerts).filter((alert) => alert.state === "returned").length;
  const failedChecks = site.health.filter((check) => check.ok === false).map((check) => check.name.toLowerCase());
  const mutedCount = points.filter(({ name }) =>
    alerts.some((alert) => alert.channel === name && isMuted(alert)),
  ).length;
  const silentCount = points.filter((point) => point.status === "silent").length;
  const newestTime = Math.max(...points.map((point) => point.time ?? -Infinity));
  const otherSummaries = [
    watches.length > 0 && `${watches.length} on watch`,
    returnedCount > 0 && `${formatCount(returnedCount, "past alarm")} to acknowledge`,
  ].filter(Boolean);
  const alertSummary = alarms.length ? formatAlarmSummary(alarms) : otherSummaries.join(", ");
  const emergencyTitle = formatEmergencyTitle(site);
  const [ordinaryStatus, ordinaryTitle] =
    stale || (unknown && !alarms.length)
      ? [alarms.length ? "alarm" : "unknown", "State unknown"]
      : alarms.length
        ? ["alarm", alertSummary]
        : alertSummary
          ? ["watch", alertSummary]
          : silentCount
            ? ["unknown", "State unknown"]
            : failedChecks.length
              ? ["watch", "No alerts, but the gateway needs attention"]
              : normalCount === points.length
                ? ["normal", points.length ? "All points normal" : "No alerts"]
                : ["unrated", `No alerts, but ${formatCount(points.length - normalCount, "point")} not rated`];
  const [status, title] = emergencyTitle && !stale ? ["alarm", emergencyTitle] : [ordinaryStatus, ordinaryTitle];
  const notes = [
    stale && emergencyTitle.replace("Emergency", "last known emergency"),
    alertSummary && title !== alertSummary && `${stale ? "last known: " : ""}${alertSummary}`,
    ...(alarms.length ? otherSummaries : []),
    silentCount > 0 && `${formatCount(silentCount, "point")} silent`,
    !unknown && points.length > 0 && `${normalCount} of ${formatCount(points.length, "point")} normal`,
    mutedCount > 0 && `${formatCount(mutedCount, "point")} muted`,
    newestTime > -Infinity
      ? `newest reading ${stale ? `at ${formatDateTime(newestTime)}` : formatAge(now - newestTime)}`
      : points.length > 0 && "no readings yet",
    failedChecks.length > 0 && `check the gateway: ${failedChecks.join(", ")}`,
  ];
  return createElement(
    `div.verdict.${status}${alarms.some(isUnacknowledged) ? ".calls" : ""}`,
    {},
    createIcon(status),
    createElement("h1", {}, title),
    createElement("p", {}, notes.filter(Boolean).join(" · ")),
  );
}

function formatAlarmSummary(alarms) {
  const unacknowledgedCount = alarms.filter(isUnacknowledged).length;
  const handling =
    unacknowledgedCount === alarms.length
      ? "not acknowledged"
      : unacknowledgedCount
        ? `${unacknowledgedCount} not acknowledged`
        : alarms.every(isMuted)
          ? "muted"
          : "acknowledged";
  return `${formatCount(alarms.length, "alarm")}, ${handling}`;
}
