// The parts of a fleet row that summarise the site's record: level, newest reading, overdue work, last week, event.

import { createElement } from "../static/dom.js";
import { formatEventTitle } from "../static/event.js";
import { DAY, formatAge, formatDateTime, formatNumber } from "../static/format.js";

const STALE_AGE = 7 * DAY;

const formatNames = ({ count, names }) => names.join(", ") + (count > names.length ? ` and ${count - names.length} more` : "");
const createNameLines = (lists) =>
  lists.map(([tag, label, list]) => list?.count > 0 && createElement(tag, {}, `${label}: ${formatNames(list)}`));

export function createLevel({ level }, now) {
  if (!level) return false;
  const { value, unit, usual, position, time, week_change: change } = level;
  const formatLevel = (number) => formatNumber(number, usual ? (usual.high - usual.low) / 5 : 2);
  const title = usual && `90% of the levels ${usual.is_seasonal ? "at this time of earlier years" : "on record"}`;
  return [
    `${formatLevel(value)} ${unit}`,
    now - time > STALE_AGE
      ? createElement("small.attention", {}, `read ${formatAge(now - time)}`)
      : change != null && createElement("small", {}, `${change < 0 ? "" : "+"}${formatLevel(change)} in a week`),
    createElement(
      usual && position !== "within" ? "small.attention" : "small",
      { title },
      usual ? `${position} the usual ${formatLevel(usual.low)} to ${formatLevel(usual.high)}` : "no usual range yet",
    ),
  ];
}

export const createNewestReading = ({ newest_reading: time }, now) =>
  createElement(
    time == null || now - time > STALE_AGE ? "span.attention" : "span",
    { title: time && formatDateTime(time) },
    time == null ? "none yet" : formatAge(now - time),
  );

// An event's lists replace the overdue ones, which they would repeat.
export const createRecordLines = (site) => [
  site.event
    ? createEventLines(site)
    : createNameLines([
        ["small.attention", "Overdue readings", site.overdue_readings],
        ["small.attention", "Overdue inspections", site.overdue_inspections],
      ]),
  site.recent_changes.length > 0 && createElement("small", {}, `Last week: ${site.recent_changes.join("; ")}`),
];

function createEventLines({ id, event: summary }) {
  const { channel_count: channelCount, item_count: itemCount, unread, uninspected } = summary;
  const shares = [
    `${channelCount - unread.count} of ${channelCount} read`,
    itemCount > 0 && `${itemCount - uninspected.count} of ${itemCount} inspected`,
  ];
  return createElement(
    "div.event-progress",
    {},
    createElement("a", { href: `site/${id}/#event` }, formatEventTitle(summary.event)),
    createElement("small", {}, shares.filter(Boolean).join(", ")),
    createNameLines([
      ["small.error", "Alerts since", summary.alerts],
      ["small.error", "Changed", summary.changed],
      ["small.attention", "Not read", unread],
      ["small.attention", "Not inspected", uninspected],
      ["small.attention", "Overdue again", summary.due_again],
      ["small", "No verdict", summary.unknown],
    ]),
  );
}
