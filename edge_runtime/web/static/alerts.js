// The cards of open alerts. Alerts with one likely cause share a card, as do more than MAX_UNGROUPED similar ones.

import { createBadge, createChannelLink, createDialogButton, createElement, updateChildren } from "./dom.js";
import { createSparkline, fetchSparkline } from "./sparkline.js";
import { formatCount } from "./format.js";
import { createOrderList, findAlertOrders } from "./orders.js";
import { hasRole } from "./session.js";
import { createPhotoList } from "./surveillance.js";
import { createAlertViewLinks } from "./structure.js";

const STATE_LABELS = {
  unacknowledged: "Not acknowledged",
  returned: "Not acknowledged",
  acknowledged: "Acknowledged",
  shelved: "Shelved",
  out_of_service: "Out of service",
};
const DEFAULT_ACTIONS = {
  // used if the site file prescribes no action
  emergency: "Follow the emergency action plan now, and call the engineer responsible for the dam.",
  overdue: "Have it inspected or read, and entered.",
  "behaviour alarm": "Call the engineer responsible for the dam now. Repeat the reading, and inspect the dam there.",
  "behaviour watch": "Look at it at the next review, and check the next readings.",
  "instrument alarm": "Have it checked now, and read by hand until it is mended.",
  "instrument watch": "Have it checked at the next visit.",
  "model alarm": "Tell whoever looks after the model now. Until then, rely on the limits.",
  "model watch": "Tell whoever looks after the model.",
};
const PER_ALERT_DETAILS = [
  "Reading",
  "Worst reading",
  "Last heard",
  "Noticed",
  "Lasted",
  "Shelved until",
  "Last handled",
];
const MAX_UNGROUPED = 3;
const MAX_LISTED = 8;
const MAX_SPARKLINES = 6; // only the first cards get one
const sparklineCache = new Map(); // alert id -> { state: the key of the plotted reading, lines }

export const isUnacknowledged = ({ state }) => state === "unacknowledged" || state === "returned";
export const isMuted = ({ state }) => state === "shelved" || state === "out_of_service";
// The points of a zone's movement count as one alert, whose id is their `group`.
export const listGroupLeaders = (alerts) => alerts.filter(({ id, group }) => (group ?? id) === id);
const areLimitsMuted = (alert) => alert.state === "out_of_service" && alert.limits_muted;
const isFinding = ({ check }) => check === "inspection" || check === "turbid";
const isLimitAlert = ({ cause }) => cause === "limit" || cause === "rate";

// An action names the revision and the reading that the card showed. The gateway refuses it if either is outdated.
export const getBinding = (alerts) => ({
  seen: Object.fromEntries(alerts.map(({ id, revision }) => [id, revision])),
  seen_readings: Object.fromEntries(
    alerts.filter(({ measured }) => measured != null).map(({ id, measured, expected }) => [id, { measured, expected }]),
  ),
});
const createButtonFactory = (alerts) => (verb, label, tag) =>
  createDialogButton("act", { verb, ids: alerts.map(({ id }) => id) }, label, tag);

export async function renderAlerts(parent, alerts, site) {
  const groups = groupAlerts(alerts);
  const channels = new Map(site.channels.map((channel) => [channel.name, channel]));
  const unacknowledgedGroups = groups.filter(
    ([first]) => isUnacknowledged(first) && !first.forwarded && !first.emergency && hasRole(site.role, "reader"),
  );
  const createAcknowledgeAll = () =>
    createElement(
      "div.buttons",
      {},
      createButtonFactory(unacknowledgedGroups.flat())(
        "acknowledge",
        `Acknowledge all ${unacknowledgedGroups.flat().length} above`,
      ),
    );
  const renderCards = () =>
    updateChildren(
      parent,
      groups.map((group) => createCard(group, channels, site)),
      unacknowledgedGroups.length > MAX_UNGROUPED && createAcknowledgeAll(),
    );
  renderCards();
  const staleAlerts = groups
    .slice(0, site.lost ? 0 : MAX_SPARKLINES)
    .map(([first]) => first)
    .filter(
      ({ id, time, expected, channel }) =>
        expected != null && channels.has(channel) && sparklineCache.get(id)?.state !== time + expected,
    );
  for (const alert of staleAlerts)
    sparklineCache.set(alert.id, { state: alert.time + alert.expected, lines: await fetchSparkline(alert) });
  if (staleAlerts.length) renderCards();
}

function groupAlerts(alerts) {
  const groups = new Map();
  const movementIds = new Set(alerts.filter(({ id, group }) => (group ?? id) !== id).map(({ group }) => group));
  for (const alert of alerts) {
    const separateKey = (alert.emergency || isFinding(alert) || ["contact", "failure_mode"].includes(alert.check)) && alert.id; // one button must not answer several of these
    const key = JSON.stringify([
      separateKey,
      movementIds.has(alert.group) && alert.group,
      ...["check", "level", "state", "active", "zone", "disputed", "action", "forwarded"].map((field) => alert[field]),
      areLimitsMuted(alert),
    ]);
    groups.set(key, [...(groups.get(key) ?? []), alert]);
  }
  const shouldGroup = (group) =>
    group.length > MAX_UNGROUPED || group.every(({ check, group }) => check === "silent" || movementIds.has(group));
  return [...groups.values()].flatMap((group) => (shouldGroup(group) ? [group] : group.map((alert) => [alert])));
}

function createCard(alerts, channels, site) {
  const [first] = alerts;
  const [isSingle, needsAcknowledgement, createButton] = [
    alerts.length === 1,
    isUnacknowledged(first),
    createButtonFactory(alerts),
  ];
  const action =
    first.action ||
    DEFAULT_ACTIONS[first.check] ||
    DEFAULT_ACTIONS[first.emergency ? "emergency" : `${first.kind} ${first.active ? first.level : first.peak}`];
  const closureContext = { item: first.channel, summary: first.summary, time: Date.parse(first.time) };
  const mayRebaseline =
    isSingle && first.check === "behaviour" && first.active && first.expected != null && !isLimitAlert(first);
  return createElement(
    `article.alert.${first.active ? first.level : "over"}.${needsAcknowledgement ? "waits" : "handled"}`,
    {},
    createElement(
      "div.tags",
      {},
      first.active
        ? createBadge(first.level, first.emergency ? "emergency" : first.level)
        : createBadge("over", `${first.emergency ? "emergency" : first.peak} over`),
      createElement("span.kind", {}, first.kind),
      alerts.every(({ group }) => group === first.group) && createElement("small.id", {}, isSingle ? first.id : first.group),
      createElement("span.state", {}, STATE_LABELS[first.state], areLimitsMuted(first) && ", limits too"),
    ),
    createElement("h3", {}, isSingle ? createTitle(first, channels) : formatGroupTitle(alerts, channels)),
    createElement("p.action", {}, createElement("b", {}, "Action "), action),
    createElement(
      "div.evidence",
      {},
      createElement("div.words", {}, isSingle ? createSingleBody(first) : createGroupBody(alerts, channels)),
      createSparkline(sparklineCache.get(first.id)?.lines ?? [], alerts),
    ),
    createAlertViewLinks(alerts, channels),
    createPhotoList(site.finding_photos?.[first.id]),
    createOrderList(findAlertOrders(site, alerts), site),
    first.forwarded
      ? createElement("small", {}, "Acknowledge or shelve it at its gateway.")
      : createElement(
          "div.buttons",
          {},
          needsAcknowledgement &&
            hasRole(site.role, "reader") &&
            createButton(
              "acknowledge",
              ["Acknowledge", "Acknowledge both"][alerts.length - 1] ?? `Acknowledge all ${alerts.length}`,
              "button.primary",
            ),
          hasRole(site.role, "engineer") && [
            first.disputed && createButton("accept", "Accept the change"),
            isMuted(first) && createButton("resume", "Resume"),
            createButton("shelve", "Shelve"),
            isFinding(first)
              ? first.active && createDialogButton("closeFinding", closureContext, "Close the finding")
              : first.state !== "out_of_service" && createButton("suspend", "Out of service"),
            mayRebaseline && createDialogButton("rebaseline", { point: first.channel }, "Re-baseline"),
          ],
        ),
  );
}

function createSingleBody(alert) {
  const summaryHasReason = alert.summary.toLowerCase().includes(alert.details.Why?.toLowerCase()); // otherwise the summary has the numbers
  return [
    !summaryHasReason && createElement("p.why", {}, alert.details.Why),
    createDetailList(alert, summaryHasReason ? ["Why"] : ["Why", "Measured", "Expected"]),
  ];
}

function formatGroupTitle(alerts, channels) {
  const [{ check, zone, kind }, channelCountText] = [alerts[0], formatCount(alerts.length, "channel")];
  const loadCount = alerts.filter(
    ({ channel }) => channels.get(channel) && channels.get(channel).role !== "point",
  ).length;
  const titleParts = [
    alerts.length > loadCount &&
      `${formatCount(alerts.length - loadCount, "point")} moved${zone ? ` in zone ${zone}` : ""}`,
    loadCount > 0 && `${formatCount(loadCount, "load")} past a limit`,
  ];
  return (
    {
      behaviour: titleParts.filter(Boolean).join(", and "),
      silent: `${channelCountText} silent`,
      invalid: `${channelCountText} with invalid readings`,
      overdue: `${alerts.length} inspections or readings overdue`,
      ahead: `${channelCountText} stamped ahead`,
      no_model: `${formatCount(alerts.length, "point")} without a model`,
    }[check] ?? `${alerts.length} ${kind} alerts`
  );
}

function createGroupBody(alerts, channels) {
  const [first] = alerts;
  const differingLabels = Object.keys(Object.assign({}, ...alerts.map((alert) => alert.details))).filter((label) =>
    alerts.some((alert) => alert.details[label] !== first.details[label]),
  );
  const createItem = (alert) => {
    const itemLabels = [
      ...(isLimitAlert(alert) ? ["Measured", "Expected"] : []),
      ...PER_ALERT_DETAILS.filter((label) => differingLabels.includes(label)),
    ];
    return createElement(
      "li",
      {},
      createTitle(alert, channels),
      createElement(
        "small",
        {},
        itemLabels
          .filter((label) => alert.details[label])
          .map((label) => `${label}: ${alert.details[label]}`)
          .join(" · "),
      ),
    );
  };
  return [
    createElement("ul", {}, alerts.slice(0, MAX_LISTED).map(createItem)),
    alerts.length > MAX_LISTED &&
      createElement(
        "details",
        {},
        createElement("summary", {}, `and ${alerts.length - MAX_LISTED} more`),
        createElement("ul", {}, alerts.slice(MAX_LISTED).map(createItem)),
      ),
    createDetailList(first, ["Why", "Measured", "Expected", "Band", ...differingLabels]),
  ];
}

function createTitle({ channel, summary, time }, channels) {
  const { manual, time: latestTime } = channels.get(channel) ?? {};
  const name = channels.has(channel) ? createChannelLink(channel) : channel;
  return [
    name,
    summary.slice(channel.length),
    manual && latestTime === Date.parse(time) && [" ", createElement("small.by-hand", {}, "✎ read by hand")],
  ];
}

function createDetailList(alert, skippedLabels) {
  const visibleDetails = Object.entries(alert.details).filter(
    ([label]) => label !== "Action" && !skippedLabels.includes(label),
  );
  return createElement(
    "dl",
    {},
    visibleDetails.map(([label, text]) => [createElement("dt", {}, label), createElement("dd", {}, text)]),
  );
}
