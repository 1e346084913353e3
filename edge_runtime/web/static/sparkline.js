// A small plot for an alert's card: the departures of the point and of its neighbours.

import { getJson } from "./api.js";
import { createElement } from "./dom.js";
import { DAY, formatCount, formatDate } from "./format.js";

const [WIDTH, HEIGHT] = [400, 130];

export function fetchSparkline({ channel, since, time }) {
  const [start, end] = [Date.parse(since), Date.parse(time)];
  return getJson("departures", { channel, from: start - Math.max(45 * DAY, end - start), to: end });
}

// The lines are in half-widths of each point's own band, so that points in any units can be compared.
export function createSparkline(lines, alerts) {
  const [primaryLine, ...neighbourLines] = lines;
  if (!primaryLine || primaryLine.time.length < 2) return null;
  const [first, last] = [primaryLine.time[0], primaryLine.time.at(-1)];
  const values = lines.flatMap((line) => line.away);
  const [low, high] = [Math.min(-1.5, ...values), Math.max(1.5, ...values)];
  const toX = (time) => (WIDTH * (time - first)) / (last - first);
  const toY = (departure) => (HEIGHT * (high - departure)) / (high - low);
  const hasAlert = (line) => alerts.some((alert) => alert.channel === line.name);
  const createPath = (line) =>
    createElement(`path.${hasAlert(line) ? "ours" : "other"}`, {
      d: line.time
        .flatMap((time, i) => (time < first ? [] : `${toX(time).toFixed(1)} ${toY(line.away[i]).toFixed(1)}`))
        .map((coordinates, i) => (i ? "L" : "M") + coordinates)
        .join(""),
    });
  const [alertedLines, unalertedLines] = [lines.filter(hasAlert), neighbourLines.filter((line) => !hasAlert(line))];
  return createElement(
    "figure.sketch",
    {},
    createElement(
      "figcaption",
      {},
      createElement(
        "span.key.ours",
        {},
        alertedLines.length > 1 ? `${alertedLines.length} that moved` : primaryLine.name,
      ),
      unalertedLines.length > 0 && createElement("span.key.other", {}, formatCount(unalertedLines.length, "neighbour")),
      createElement("span.key.band", {}, "band"),
    ),
    createElement(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": "Measured minus expected",
      },
      createElement("rect", { width: WIDTH, y: toY(1), height: toY(-1) - toY(1) }),
      unalertedLines.map(createPath),
      alertedLines.map(createPath),
      createElement("path.end", { d: `M${WIDTH} ${toY(primaryLine.away.at(-1))}h0` }),
    ),
    createElement(
      "div.ends",
      {},
      [first, last].map((time) => createElement("small", {}, formatDate(time))),
    ),
  );
}
