// An SVG chart with two numeric axes, for the views whose x axis is not time. It is drawn at its container's width.

import { createElement } from "./dom.js";
import { formatNumber } from "./format.js";

const MARGIN = { left: 62, right: 14, top: 24, bottom: 42 };
const PADDING = 0.06; // of the data's range, on each side
const TICK_SPACING = { x: 56, y: 36 }; // the least, in pixels

function computeRange(values) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return [0, 1];
  const [low, high] = [Math.min, Math.max].map((select) => finite.reduce((a, b) => select(a, b)));
  const padding = PADDING * (high - low) || 1e-4 * Math.abs(high) || 1;
  return [low - padding, high + padding];
}

function listTicks([low, high], maxCount) {
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / maxCount));
  const step = magnitude * [1, 2, 5, 10].find((factor) => (high - low) / (factor * magnitude) <= maxCount);
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.min(maxCount + 1, Math.floor(high / step) - first + 1) },
    (_, i) => (first + i) * step,
  );
}

// `x` and `y` are { label, values }, and `y.isReversed` makes it grow downwards. With `isToScale`, a metre is as long
// on both axes. Returns the `element`, and functions that draw into it in data coordinates.
export function createChart(width, height, x, y, isToScale = false) {
  const [plotWidth, plotHeight] = [width - MARGIN.left - MARGIN.right, height - MARGIN.top - MARGIN.bottom];
  let [xRange, yRange] = [computeRange(x.values), computeRange(y.values)];
  if (isToScale) {
    const unitsPerPixel = Math.max((xRange[1] - xRange[0]) / plotWidth, (yRange[1] - yRange[0]) / plotHeight);
    const widenRange = ([low, high], pixels) => [-1, 1].map((sign) => (low + high + sign * pixels * unitsPerPixel) / 2);
    [xRange, yRange] = [widenRange(xRange, plotWidth), widenRange(yRange, plotHeight)];
  }
  const toFraction = (value, [low, high]) => (value - low) / (high - low);
  const roundPixel = (pixel) => Math.round(10 * pixel) / 10;
  const toX = (value) => roundPixel(MARGIN.left + plotWidth * toFraction(value, xRange));
  const toY = (value) =>
    roundPixel(MARGIN.top + plotHeight * (y.isReversed ? toFraction(value, yRange) : 1 - toFraction(value, yRange)));
  const element = createElement("svg.chart", {
    width,
    height,
    role: "group",
    "aria-label": `${y.label} against ${x.label}`,
  });
  const addElement = (tag, attributes, ...children) => element.appendChild(createElement(tag, attributes, children));
  const formatTick = (tick) => String(Number(tick.toPrecision(10)));
  const xTicks = listTicks(xRange, Math.max(2, Math.floor(plotWidth / TICK_SPACING.x)));
  const yTicks = listTicks(yRange, Math.max(2, Math.floor(plotHeight / TICK_SPACING.y)));
  const gridLines = [
    ...xTicks.map((tick) => `M${toX(tick)} ${MARGIN.top}v${plotHeight}`),
    ...yTicks.map((tick) => `M${MARGIN.left} ${toY(tick)}h${plotWidth}`),
  ];
  addElement("path.grid", { d: gridLines.join("") });
  for (const tick of xTicks) addElement("text.middle", { x: toX(tick), y: height - 26 }, formatTick(tick));
  for (const tick of yTicks) addElement("text.end", { x: MARGIN.left - 6, y: toY(tick) + 4 }, formatTick(tick));
  addElement("text.middle", { x: MARGIN.left + plotWidth / 2, y: height - 8 }, x.label);
  addElement("text", { x: 12, y: 14 }, y.label);

  const isDrawn = (vertex) => vertex.every(Number.isFinite);
  const formatVertex = ([vertexX, vertexY]) => `${toX(vertexX)} ${toY(vertexY)}`;
  const addPath = (classes, d, colour) => {
    const path = addElement(`path.${classes}`, { d });
    if (colour) path.style.stroke = colour; // the content policy allows no style attribute
    return path;
  };
  return {
    element,
    toX,
    toY,
    addElement,
    // A line passes over a vertex that has no value, as over a failed instrument.
    addLine: (classes, vertices, colour) =>
      addPath(
        classes,
        vertices
          .filter(isDrawn)
          .map((vertex, i) => (i ? "L" : "M") + formatVertex(vertex))
          .join(""),
        colour,
      ),
    addDots: (classes, vertices, colour) =>
      addPath(
        `dots.${classes}`,
        vertices
          .filter(isDrawn)
          .map((vertex) => `M${formatVertex(vertex)}h0`)
          .join(""),
        colour,
      ),
    // Calls `onSelect` with the index of the vertex nearest to the pointer.
    trackPointer(vertices, onSelect) {
      const ring = addElement("circle.selected", { r: 8, visibility: "hidden" });
      element.onpointermove = element.onpointerdown = ({ clientX, clientY }) => {
        const { left, top } = element.getBoundingClientRect();
        const distances = vertices.map((vertex) =>
          isDrawn(vertex) ? Math.hypot(left + toX(vertex[0]) - clientX, top + toY(vertex[1]) - clientY) : Infinity,
        );
        const index = distances.reduce((best, distance, i) => (distance < distances[best] ? i : best), 0);
        if (!Number.isFinite(distances[index])) return;
        ring.setAttribute("transform", `translate(${formatVertex(vertices[index])})`);
        ring.setAttribute("visibility", "visible");
        onSelect(index);
      };
    },
  };
}

// Calls `draw` whenever the width of `container` changes. Returns a function that stops this.
export function redrawOnResize(container, draw) {
  let width;
  const observer = new ResizeObserver(() => {
    if (width !== (width = container.clientWidth) && width) requestAnimationFrame(draw);
  });
  observer.observe(container);
  return () => observer.disconnect();
}

export const formatAmount = (value, unit, bandWidth) => `${formatNumber(value, bandWidth)} ${unit}`.trim();
export const formatLabel = (name, unit) => (unit ? `${name} (${unit})` : name);

// The colour of one of several series. Successive hues are a golden angle apart, so that neighbours differ most.
export const getSeriesColour = (index) => `oklch(0.62 0.15 ${(250 + 137.5 * index) % 360})`;

export function createLegendEntry(colour, label, tag = "span", attributes = {}) {
  const entry = createElement(`${tag}.swatch`, attributes, label);
  entry.style.setProperty("--swatch", colour);
  return entry;
}
