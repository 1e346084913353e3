// The dam's plan and sections with each point's current status, and the links to its zones, failure modes and profiles.

import { getJson } from "./api.js";
import { createChart, redrawOnResize } from "./chart.js";
import {
  STATUS_ICONS,
  createBadge,
  createChannelBadge,
  createChannelLink,
  createElement,
  updateChildren,
} from "./dom.js";
import { formatCount } from "./format.js";
import { createComparisonLink, createProfileLink } from "./structure.js";

const MARKER_RADIUS = 7; // pixels
const CHARACTER_WIDTH = 7; // of a label, in pixels, at the most
const SELECTION_RADIUS = 16; // a tap lists every point within as many pixels of the nearest
const LABEL_HEIGHT = 13;

const createPointLabel = (channel) =>
  createElement("span", {}, createChannelLink(channel.name), " ", createChannelBadge(channel));

export function createPlanView() {
  const [drawings, linkSections] = [createElement("div.structure"), createElement("div.structure")];
  let structure, site, drawnKey;

  function drawProjections() {
    if (!structure || !drawings.clientWidth) return;
    const cacheKey = JSON.stringify([
      drawings.clientWidth,
      site.channels.map(({ name, status, emergency }) => [name, status, emergency]),
    ]);
    if (cacheKey === drawnKey) return;
    drawnKey = cacheKey;
    const figures = structure.projections.map((projection) =>
      drawProjection(projection, site.channels, drawings.clientWidth - 2),
    );
    const hint = "A plan needs each point's position in the site file. damsight init --positions enters them.";
    const drawnNames = new Set(structure.projections[0]?.names);
    const omitted = site.channels.filter(({ name, role }) => role === "point" && !drawnNames.has(name));
    const flagged = omitted.filter(({ status }) => ["alarm", "watch"].includes(status));
    if (omitted.length)
      figures[0]?.append(
        createElement(
          "p.readout.selection",
          {},
          `Not drawn: ${formatCount(omitted.length, "point")} without a position.`,
          flagged.map(createPointLabel),
        ),
      );
    drawings.replaceChildren(...(figures.length ? figures : [createElement("p.explain", {}, hint)]));
  }

  const createLinkSection = (title, links) =>
    links.length > 0 &&
    createElement("section", {}, createElement("h2", {}, title), createElement("div.view-links", {}, links));
  const stopResizing = redrawOnResize(drawings, drawProjections);
  return {
    element: createElement("div.structure", {}, drawings, linkSections),
    async update(latestSite) {
      site = latestSite;
      structure ??= await getJson("structure");
      drawProjections();
      const listLinks = (key) => Object.keys(structure[key]).map((name) => createComparisonLink({ [key]: name }, name));
      updateChildren(
        linkSections,
        createLinkSection(
          "Profiles",
          Object.keys(structure.profile).map((name) => createProfileLink(name)),
        ),
        createLinkSection("Failure modes", listLinks("mode")),
        createLinkSection("Zones", listLinks("zone")),
        createLinkSection("Any channels", [createComparisonLink({}, "Choose channels to compare")]),
      );
    },
    close: stopResizing,
  };
}

// `channels` has the worst first. Those are drawn on top, and get their labels first.
function drawProjection({ title, x_label, y_label, names, x, y, north }, channels, width) {
  const height = Math.min(title === "Plan" ? 360 : 300, width * 0.8);
  const chart = createChart(
    width,
    height,
    { label: x_label, values: x },
    { label: y_label, values: y },
    Boolean(north),
  );
  const indices = new Map(names.map((name, index) => [name, index]));
  const points = channels
    .filter(({ name }) => indices.has(name))
    .map((channel) => ({ channel, vertex: [x[indices.get(channel.name)], y[indices.get(channel.name)]] }))
    .map((point) => ({ ...point, left: chart.toX(point.vertex[0]), top: chart.toY(point.vertex[1]) }));
  const isNormal = ({ channel }) => channel.status === "normal";
  chart.addDots(
    "site-point",
    points.filter(isNormal).map(({ vertex }) => vertex),
  );
  for (const { channel, left, top } of points.filter((point) => !isNormal(point)).toReversed())
    chart.addElement(`text.marker.${channel.status}`, { x: left, y: top }, STATUS_ICONS[channel.status]);
  addLabels(chart, points, width);
  if (north) {
    const [tipX, tipY] = [width - 40 + 16 * north[0], 44 - 16 * north[1]];
    chart.addElement("path.north", { d: `M${width - 40 - 16 * north[0]} ${44 + 16 * north[1]}L${tipX} ${tipY}` });
    chart.addElement("text.middle", { x: tipX + 9 * north[0], y: tipY - 9 * north[1] + 4 }, "N");
  }
  const readout = createElement("p.readout.selection", {}, createElement("small", {}, "Tap a point to name it."));
  const showSelection = (index) => {
    const isNear = ({ left, top }) => Math.hypot(left - points[index].left, top - points[index].top) < SELECTION_RADIUS;
    updateChildren(
      readout,
      points.filter(isNear).map(({ channel }) => createPointLabel(channel)),
    );
  };
  chart.trackPointer(
    points.map(({ vertex }) => vertex),
    showSelection,
  );
  chart.element.onpointermove = null; // the pointer passes other points on its way to the links
  const counts = Object.entries(Object.groupBy(points, ({ channel }) => channel.status));
  const caption = createElement(
    "figcaption.years",
    {},
    createElement("h2", {}, title),
    title === "Plan" && counts.map(([status, { length }]) => createBadge(status, `${length} ${status}`)),
  );
  return createElement("figure.panel", {}, caption, createElement("div.plots", {}, chart.element), readout);
}

// Puts each name above, below or beside its point, wherever it covers no marker and no other label.
function addLabels(chart, points, chartWidth) {
  const toBox = (left, top, halfWidth, halfHeight) => ({ left, top, halfWidth, halfHeight });
  const boxes = points.map(({ left, top }) => toBox(left, top, MARKER_RADIUS - 2, MARKER_RADIUS - 2));
  const areOverlapping = (a, b) =>
    Math.abs(a.left - b.left) < a.halfWidth + b.halfWidth && Math.abs(a.top - b.top) < a.halfHeight + b.halfHeight;
  const isFree = (box) =>
    box.left - box.halfWidth > 60 &&
    box.left + box.halfWidth < chartWidth &&
    !boxes.some((other) => areOverlapping(box, other));
  for (const { channel, left, top } of points) {
    const halfWidth = (CHARACTER_WIDTH * channel.name.length) / 2 + 2;
    const [dx, dy] = [halfWidth + MARKER_RADIUS, LABEL_HEIGHT / 2 + MARKER_RADIUS];
    const candidates = [
      [0, -dy],
      [0, dy],
      [dx, 0],
      [-dx, 0],
    ];
    const box = candidates
      .map(([right, down]) => toBox(left + right, top + down, halfWidth, LABEL_HEIGHT / 2))
      .find(isFree);
    if (!box) continue;
    boxes.push(box);
    chart.addElement("text.middle.point-name", { x: box.left, y: box.top + 4 }, channel.name);
  }
}
