// A profile on chosen dates, against the expected shape and band of the newest, or a section with its phreatic line.

import { getJson } from "./api.js";
import { createChart, createLegendEntry, formatAmount, formatLabel, getSeriesColour, redrawOnResize } from "./chart.js";
import { createChannelLink, createElement } from "./dom.js";
import { formatDate, formatDateTime, getDayEnd } from "./format.js";
import { createChoice, createComparisonLink, createLoader } from "./structure.js";

const ACCUMULATIONS = { cumulative: "Cumulative", incremental: "Incremental" };
const COMPONENTS = { resultant: "Resultant", a: "A axis", b: "B axis" };
const MAX_DATES = 12; // the gateway's limit
const getSurveyColour = (index) => (index ? getSeriesColour(index) : "var(--measured)");

export function createProfileView(name, query) {
  const [choices, legend, readout, container, links] = [
    "div.title",
    "figcaption.years",
    "p.readout",
    "div.plots",
    "div.view-links",
  ].map((tag) => createElement(tag));
  const [addInput, baseInput] = [0, 1].map(() => createElement("input", { type: "date", min: "1850-01-01" }));
  const baseLabel = createElement("label", {}, "Change since", baseInput);
  let profile, levelUnit;
  const loader = createLoader(
    `profile/${encodeURIComponent(name)}`,
    query,
    () => getJson("profile", [["name", name], ...query]),
    (response) => {
      profile = response;
      renderControls();
      drawChart();
    },
  );
  const listTimes = () => profile?.surveys.map(({ time }) => time) ?? [];
  addInput.onchange = () =>
    addInput.value &&
    addInput.validity.valid &&
    loader.setParameters({ at: [...listTimes().slice(0, MAX_DATES - 1), getDayEnd(addInput.value)] });
  baseInput.onchange = () =>
    baseInput.validity.valid && loader.setParameters({ base: baseInput.value ? getDayEnd(baseInput.value) : null });
  legend.onclick = ({ target }) =>
    target.matches("button") &&
    loader.setParameters({ at: listTimes().filter((time) => time !== Number(target.value)) });

  function renderControls() {
    const { accumulation, component, base_time, outline, channels, surveys = [] } = profile ?? {};
    const createParameterChoice = (key, labels, selected) =>
      selected ? [createChoice(labels, selected, (value) => loader.setParameters({ [key]: value }))] : [];
    choices.replaceChildren(
      ...createParameterChoice("accumulation", ACCUMULATIONS, accumulation),
      ...createParameterChoice("component", COMPONENTS, component),
    );
    baseLabel.hidden = Boolean(outline?.length);
    if (base_time != null && document.activeElement !== baseInput) baseInput.value = formatDate(base_time);
    const hasExpected = surveys[0]?.expected.some((value) => value != null);
    legend.replaceChildren(
      ...surveys.map(({ time, level }, index) => {
        const label = `${formatDate(time)}${level == null ? "" : `, level ${formatAmount(level, levelUnit, 1)}`} ✕`;
        return createLegendEntry(getSurveyColour(index), label, "button.small", { type: "button", value: time });
      }),
      ...Object.entries(
        hasExpected ? { expected: `expected on ${formatDate(surveys[0].time)}`, band: "95% band" } : {},
      ).map(([key, label]) => createElement(`span.key.${key}`, {}, label)),
    );
    links.replaceChildren(channels ? createComparisonLink({ profile: name }, "Its channels over time") : "");
  }

  function drawChart() {
    container.replaceChildren();
    readout.textContent = profile?.surveys.length === 0 ? "It has no survey up to these dates." : "";
    if (!profile?.surveys.length || !container.clientWidth) return;
    const { axis, coordinates, outline, surveys, unit, value_label, channels } = profile;
    const [newest] = surveys;
    const isVertical = axis !== "station";
    const toVertices = (values) =>
      values.map((value, i) => (isVertical ? [value, coordinates[i]] : [coordinates[i], value]));
    const band = [...toVertices(newest.lower), ...toVertices(newest.upper).reverse()];
    const vertices = surveys.flatMap(({ measured }) => toVertices(measured));
    const extent = [...vertices, ...band, ...outline, ...newest.reservoir];
    const labels = [formatLabel(axis[0].toUpperCase() + axis.slice(1), "m"), formatLabel(value_label, unit)];
    const [x, y] = (isVertical ? labels.reverse() : labels).map((label, i) => ({
      label,
      values: extent.map((vertex) => vertex[i]),
    }));
    const height = isVertical ? 520 : Math.min(420, container.clientWidth);
    const chart = createChart(Math.min(container.clientWidth, isVertical ? 640 : Infinity), height, x, {
      ...y,
      isReversed: axis === "depth",
    });
    chart.addLine("reservoir", newest.reservoir);
    chart.addLine("dam", outline);
    chart.addLine("band-area", band);
    chart.addLine("expected-line", toVertices(newest.expected));
    surveys.toReversed().forEach(({ measured, reservoir }, i) => {
      const colour = getSurveyColour(surveys.length - 1 - i);
      chart.addLine("waterline", [reservoir[0] ?? [null], reservoir.at(-1) ?? [null]], colour);
      chart.addLine("shape", toVertices(measured), colour);
      if (coordinates.length <= 60) chart.addDots("year", toVertices(measured), colour);
    });
    toVertices(newest.measured).forEach((vertex, i) => {
      if (["watch", "alarm"].includes(newest.status[i]) && vertex.every(Number.isFinite))
        chart.addElement(
          `text.marker.${newest.status[i]}`,
          { x: chart.toX(vertex[0]), y: chart.toY(vertex[1]) },
          newest.status[i] === "alarm" ? "▲" : "◆",
        );
    });
    const showReadout = (index) => {
      const [survey, i] = [surveys[Math.floor(index / channels.length)], index % channels.length];
      const formatValue = (values) => formatAmount(values[i], unit, survey.upper[i] - survey.lower[i]);
      const details = [
        `${axis} ${coordinates[i]} m`,
        formatDateTime(survey.time),
        formatValue(survey.measured) +
          (survey.direction[i] == null ? "" : `, moving towards ${Math.round(survey.direction[i])}°`),
        survey.expected[i] != null && `expected ${formatValue(survey.expected)}`,
        survey.status[i],
      ];
      readout.replaceChildren(createChannelLink(channels[i]), ` · ${details.filter(Boolean).join(" · ")}`);
    };
    chart.trackPointer(vertices, showReadout);
    showReadout(newest.notable_index);
    container.append(chart.element);
    const missingNames = channels.filter((_, i) => ["", "fault"].includes(newest.status[i]));
    if (missingNames.length)
      container.append(
        createElement(
          "p.remark",
          {},
          `No valid reading on ${formatDate(newest.time)}: ${missingNames.slice(0, 20).join(", ")}${missingNames.length > 20 ? ", …" : ""}`,
        ),
      );
  }

  const stopResizing = redrawOnResize(container, drawChart);
  const dates = createElement("div.pair", {}, createElement("label", {}, "Add a date", addInput), baseLabel);
  return {
    element: createElement(
      "div.structure",
      {},
      createElement("h1", {}, name),
      createElement("figure.panel", {}, choices, legend, loader.errorMessage, readout, container, dates),
      links,
    ),
    update(site) {
      levelUnit = site.channels.find(({ role }) => role === "level")?.unit ?? "";
      return loader.update(site);
    },
    close: () => [loader.close(), stopResizing()],
  };
}
