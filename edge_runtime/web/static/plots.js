// A channel's plots, on one time axis: measured against expected, the residual, the velocity and its inverse,
// and the reservoir level.

import { createElement } from "./dom.js";
import { drawLimits, drawMarkers, drawStates, drawVerticalLines, getColour } from "./marks.js";
import { DAY, formatDateTime, formatNumber } from "./format.js";
import { computeInverseVelocities, computeVelocities } from "./velocity.js";

const TICKS = [
  // the least step between ticks, its label, and the second line for a new year or day
  [365 * DAY, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * DAY, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [DAY, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60e3, "{HH}:{mm}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
];

export const SPANS = { Week: 7 * DAY, Month: 31 * DAY, Year: 365 * DAY, All: Infinity };
export const DARK_SCHEME_QUERY = matchMedia("(prefers-color-scheme: dark)");

// The period is { span } up to the newest reading, or else fixed: { from, to }. It is stored in the URL hash.
export function parsePeriod(query) {
  const [from, to] = ["from", "to"].map((key) => Number(query.get(key) ?? NaN));
  return from < to ? { from, to } : { span: Object.hasOwn(SPANS, query.get("span")) ? query.get("span") : "Year" };
}

// The uPlot options that all plots over time share. A drag across one calls `onZoom`.
export function createTimePlotOptions(timezone, period, onZoom) {
  const axis = {
    stroke: getColour("faint"),
    font: "12px system-ui",
    grid: { stroke: getColour("line"), width: 1 },
    ticks: { show: false },
  };
  const zoomToSelection = (plot) => {
    const { left, width } = plot.select;
    if (width > 5 && plot.cursor.event)
      onZoom({ from: plot.posToVal(left, "x"), to: plot.posToVal(left + width, "x") });
  };
  return {
    ms: 1,
    legend: { show: false },
    padding: [10, 22, 0, 0],
    tzDate: (millis) => uPlot.tzDate(new Date(millis), timezone),
    scales: {
      x: { range: period.to > period.from ? [period.from, period.to] : [period.from - DAY, period.to + DAY] },
    },
    axes: [
      { ...axis, values: TICKS, size: 42, space: 60 },
      { ...axis, size: 56, values: (_, ticks) => ticks.map((tick) => formatNumber(tick)) },
    ],
    cursor: {
      sync: { key: "time" },
      y: false,
      points: { show: false },
      drag: { x: true, setScale: false, dist: 6 },
      // A browser may follow a tap with `mouseleave`, which would clear the readout at once.
      bind: { mouseleave: (plot, target, handler) => (matchMedia("(hover: none)").matches ? null : handler) },
    },
    hooks: { setSelect: [zoomToSelection] },
  };
}

export function drawPlots(
  parent,
  { readings, level, marks, limits, manual, states },
  channel,
  timezone,
  period,
  onZoom,
  showsVelocity,
) {
  const { time, measured, expected, lower, upper, status } = readings;
  const validValues = measured.map((value, i) => (status[i] === "fault" ? null : value)); // -9999 would flatten the plot
  const computeResiduals = (values) =>
    values.map((value, i) => (value == null || expected[i] == null ? null : value - expected[i]));
  const hasModel = expected.some((value) => value != null);
  const formatAmount = (values, i) => `${formatNumber(values[i], upper[i] - lower[i])} ${channel.unit}`;
  const formatUnit = (name) => (name ? ` (${name})` : "");
  const createLineStyle = (name, options = {}) => ({
    stroke: getColour(name),
    width: 1.5,
    spanGaps: true,
    points: { show: false },
    ...options,
  });
  const bandEdgeStyle = createLineStyle("band", { width: 0 });
  const measuredStyle = createLineStyle("measured", { points: { size: 4, fill: getColour("measured"), space: 6 } });
  const bands = [{ series: [2, 1], fill: getColour("band") }];
  const manualTimes = new Set(manual);
  const rebaselineTimes = (channel.rebaselines ?? [])
    .map(({ since }) => since)
    .filter((since) => since >= period.from && since <= period.to + 1);
  const drawOverlays = (plot) => {
    drawVerticalLines(plot, marks, "faint", [2, 4]);
    drawVerticalLines(
      plot,
      rebaselineTimes.map((since) => since - 1),
      "expected",
      [],
    );
    drawMarkers(
      plot,
      time.map((readingTime) => manualTimes.has(readingTime) && "manual"),
    );
    drawMarkers(plot, status);
  };
  const plots = [];

  function addPlot(title, legendEntries, height, data, series, formatCursorText, options = {}) {
    const readoutElement = createElement("span.readout");
    const figure = createElement(
      "figure",
      {},
      createElement(
        "figcaption",
        {},
        createElement("b", {}, title),
        legendEntries.map(([key, label]) => createElement(`span.key.${key}`, {}, label)),
        readoutElement,
      ),
    );
    const timeOptions = createTimePlotOptions(timezone, period, onZoom);
    parent.append(figure);
    plots.push(
      new uPlot(
        {
          ...timeOptions,
          width: parent.clientWidth,
          height,
          scales: { ...timeOptions.scales, ...(options.range && { y: { range: options.range } }) },
          series: [{}, ...series],
          bands: options.bands,
          hooks: {
            ...timeOptions.hooks,
            draw: options.draw ? [options.draw] : [],
            setCursor: [
              ({ cursor: { idx } }) =>
                (readoutElement.textContent =
                  idx == null ? "" : `${formatDateTime(data[0][idx])} · ${formatCursorText(idx)}`),
            ],
          },
        },
        data,
        figure,
      ),
    );
  }

  const statusEntries = [
    ["watch", "◆ watch"],
    ["alarm", "▲ alarm"],
    ["fault", "✕ fault"],
  ].filter(([key]) => status.includes(key));
  const legendEntries = [
    ["measured", "measured"],
    ...(hasModel
      ? [
          ["expected", "expected"],
          ["band", "95% band"],
        ]
      : []),
    ...statusEntries,
  ];
  if (marks.length) legendEntries.push(["raised", "alert raised"]);
  if (rebaselineTimes.length) legendEntries.push(["moved", "re-baseline"]);
  if (manual.length) legendEntries.push(["manual", "○ read by hand"]);
  for (const state of new Set(states.map(([, state]) => state)))
    legendEntries.push(["found", `${state[0].toUpperCase()} ${state}`]);
  for (const [key, label, limitKeys] of [
    ["limit", "limit", ["low", "high"]],
    ["watch-limit", "watch limit", ["watch_low", "watch_high"]],
  ]) {
    const activeLimits = limits.find(({ until }) => until == null || until > period.to);
    const values = limitKeys.map((limitKey) => activeLimits[limitKey]).filter((limit) => limit != null);
    if (values.length) legendEntries.push([key, `${label} ${values.join(", ")}`]);
  }
  const formatReadout = (i) =>
    [
      `${formatAmount(measured, i)}${manualTimes.has(time[i]) ? " by hand" : ""}`,
      expected[i] != null &&
        `expected ${formatAmount(expected, i)}, band ${formatNumber(lower[i], upper[i] - lower[i])} to ${formatAmount(upper, i)}`,
      channel.role === "point" || status[i] === "fault" ? status[i] : "",
    ]
      .filter(Boolean)
      .join(" · ");
  addPlot(
    `Reading${formatUnit(channel.unit)}`,
    legendEntries,
    270,
    [time, lower, upper, expected, validValues],
    [bandEdgeStyle, bandEdgeStyle, createLineStyle("expected", { dash: [5, 4] }), measuredStyle],
    formatReadout,
    { bands, draw: (plot) => [drawLimits(plot, limits), drawStates(plot, states), drawOverlays(plot)] },
  );
  if (hasModel) {
    const departure = computeResiduals(validValues);
    addPlot(
      `Measured minus expected${formatUnit(channel.unit)}`,
      [],
      180,
      [time, computeResiduals(lower), computeResiduals(upper), departure],
      [bandEdgeStyle, bandEdgeStyle, measuredStyle],
      (i) => formatAmount(departure, i),
      { bands, draw: drawOverlays },
    );
  }
  if (showsVelocity) {
    const velocities = computeVelocities(time, hasModel ? computeResiduals(validValues) : validValues);
    const unit = channel.unit || "unit";
    for (const [title, values, valueUnit, range] of [
      [hasModel ? "Velocity of the departure" : "Velocity", velocities, `${unit}/day`],
      ["Inverse velocity", computeInverseVelocities(velocities), `days/${unit}`, (_, min, max) => [0, 1.1 * max || 1]],
    ]) {
      const formatCursorText = (i) => `${formatNumber(values[i])} ${valueUnit}`;
      const style = { ...measuredStyle, spanGaps: !range };
      addPlot(`${title} (${valueUnit})`, [], 150, [time, values], [style], formatCursorText, { range });
    }
  }
  if (level?.time.length) {
    addPlot(
      `Reservoir level${formatUnit(level.unit)}`,
      [],
      150,
      [level.time, level.measured],
      [createLineStyle("water")],
      (i) => `${formatNumber(level.measured[i])} ${level.unit}`,
    );
  }

  const resizeObserver = new ResizeObserver(() =>
    plots.forEach((plot) => plot.setSize({ width: parent.clientWidth, height: plot.height })),
  );
  resizeObserver.observe(parent);
  return {
    close() {
      resizeObserver.disconnect();
      plots.forEach((plot) => plot.destroy());
      parent.replaceChildren();
    },
  };
}
