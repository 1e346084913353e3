// Formats numbers and times for display. Times are in the site's time zone, not the browser's.

export const DAY = 86400e3;
let dateTimeFormat,
  clockOffset = 0;

export function setTimeZone(timeZone) {
  if (dateTimeFormat?.resolvedOptions().timeZone === timeZone) return;
  dateTimeFormat = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" }); // ISO order
}

export const formatTime = (millis) => dateTimeFormat.format(millis).slice(11);
export const formatDateTime = (millis) => dateTimeFormat.format(millis).slice(0, 16);
export const formatDate = (millis) => dateTimeFormat.format(millis).slice(0, 10);
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// A form's time comes from the gateway's clock, and keeps advancing while there is no connection.
export const syncClock = (now) => (clockOffset = now - Date.now());
export const getNow = () => Date.now() + clockOffset;
export const formatNowForInput = () => formatDateTime(getNow()).replace(" ", "T");

// Converts a date's UTC midnight to the site's midnight. The second iteration handles a daylight saving change in between.
function getLocalMidnight(utc) {
  const refineEstimate = (estimate) =>
    estimate + utc - Date.parse(`${dateTimeFormat.format(estimate).replace(" ", "T")}Z`);
  return refineEstimate(refineEstimate(utc));
}
export const getDayStart = (date) => getLocalMidnight(Date.parse(date));
export const getDayEnd = (date) => getLocalMidnight(Date.parse(date) + DAY) - 1;

export const roundRawValue = (raw) => Number(raw.toPrecision(10)); // more digits than any instrument shows

// Returns the hint beside an input for a raw value.
export function formatLastReading({ raw, raw_time, state, state_time } = {}) {
  const parts = [
    raw != null && `${roundRawValue(raw)} at ${formatDateTime(raw_time)}`,
    state && `${state} at ${formatDateTime(state_time)}`,
  ].filter(Boolean);
  return parts.length ? `Last: ${parts.join("; ")}` : "";
}

export function formatAge(millis) {
  const units = [
    ["year", 31557600e3],
    ["day", DAY],
    ["hour", 3600e3],
    ["minute", 60e3],
  ];
  const unit = units.find(([, size]) => Math.abs(millis) >= 2 * size);
  if (!unit) return "just now";
  const span = formatCount(Math.round(Math.abs(millis) / unit[1]), unit[0]);
  return millis > 0 ? `${span} ago` : `${span} ahead`;
}

// Formats `value` with as many decimals as a band of `width` can resolve.
export function formatNumber(value, width) {
  if (value == null) return "–";
  if (!(width > 1e-6 && width < 1e9) || Math.abs(value) > 1e9) return String(Number(value.toPrecision(6)));
  return value.toFixed(Math.max(0, 2 - Math.ceil(Math.log10(width / 2))));
}
