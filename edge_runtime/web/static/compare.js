// Any channels over one period, as measured or as departures from expected. The address holds the whole selection.

import { getJson } from "./api.js";
import { createLegendEntry, formatAmount, formatLabel, getSeriesColour, redrawOnResize } from "./chart.js";
import { createChannelBadge, createChannelLink, createElement, updateChildren } from "./dom.js";
import { formatAge, formatDate, formatDateTime, getDayEnd, getDayStart } from "./format.js";
import { getColour } from "./marks.js";
import { DARK_SCHEME_QUERY, SPANS, createTimePlotOptions, parsePeriod } from "./plots.js";
import { createChoice, createLoader } from "./structure.js";

const QUANTITIES = { measured: "Measured", departure: "Departure", scaled: "Against band" };
const SELECTION_KEYS = ["channel", "zone", "mode", "profile"];

export function createCompareView(query) {
  const [heading, controls, plotContainer, hint, legend, options] = [
    createElement("h1"),
    createElement("div.title"),
    createElement("div.plots"),
    createElement("p.remark"),
    createElement("ul.lines"),
    createElement("datalist", { id: "channel-names" }),
  ];
  const search = createElement("input", {
    list: options.id,
    placeholder: "Add a channel",
    "aria-label": "Add a channel",
  });
  let channels = new Map(),
    timezone,
    comparison,
    plots = [];
  const getQuantity = () => (Object.hasOwn(QUANTITIES, query.get("show")) ? query.get("show") : "measured");

  function fetchComparison() {
    const { span, ...range } = parsePeriod(query);
    const period = Number.isFinite(SPANS[span]) ? { duration: SPANS[span] } : range;
    const selection = [...query].filter(([key]) => SELECTION_KEYS.includes(key));
    return getJson("comparison", [...selection, ...Object.entries(period)]);
  }
  const loader = createLoader("compare", query, fetchComparison, (response) => {
    comparison = response;
    renderControls();
    drawPlots();
    renderLegend();
  });
  const setRange = ({ from, to }) => loader.setParameters({ span: null, from: Math.floor(from), to: Math.ceil(to) });
  search.oninput = ({ inputType }) => inputType?.match(/^insertText|^delete/) || addChannel(); // a choice from the list
  search.onchange = addChannel;

  function addChannel() {
    if (!channels.has(search.value)) return;
    loader.setParameters({ channel: [...new Set([...query.getAll("channel"), search.value])] });
    search.value = "";
  }

  function renderControls() {
    const groups = [
      ...query.getAll("zone").map((zone) => `Zone ${zone}`),
      ...query.getAll("mode"),
      ...query.getAll("profile"),
    ];
    heading.textContent = groups.join(", ") || "Channels together";
    if (document.activeElement.type === "date" && controls.contains(document.activeElement)) return;
    const { span, from = comparison?.first, to = comparison?.last } = parsePeriod(query);
    const dateInputs = Object.entries({ From: from, To: to }).map(([label, time]) =>
      createElement("input", { type: "date", "aria-label": label, value: from <= to && formatDate(time) }),
    );
    for (const input of dateInputs)
      input.onchange = () => {
        const [first, last] = dateInputs.map(({ value }) => value);
        if (first >= "1850" && first <= last) setRange({ from: getDayStart(first), to: getDayEnd(last) });
      };
    controls.replaceChildren(
      createChoice(QUANTITIES, getQuantity(), (show) => {
        loader.setParameters({ show }, false);
        renderControls();
        drawPlots();
      }),
      createChoice(Object.fromEntries(Object.keys(SPANS).map((key) => [key, key])), span, (nextSpan) =>
        loader.setParameters({ span: nextSpan, from: null, to: null }),
      ),
      createElement("div.dates", {}, dateInputs[0], "to", dateInputs[1]),
    );
  }

  function renderLegend() {
    const names = comparison?.lines.map(({ name }) => name) ?? [];
    updateChildren(
      legend,
      names.map((name, index) =>
        createElement(
          "li",
          {},
          createLegendEntry(getSeriesColour(index), createChannelLink(name)),
          channels.has(name) && createChannelBadge(channels.get(name)),
          createElement("button.small", { type: "button", value: name, "aria-label": `Remove ${name}` }, "✕"),
        ),
      ),
    );
    legend.onclick = ({ target }) => {
      if (target.matches("button"))
        loader.setParameters({
          zone: null,
          mode: null,
          profile: null,
          channel: names.filter((name) => name !== target.value),
        });
    };
  }

  // Channels share a plot if they share a unit. A channel without expected values, such as a load, stays as measured.
  function drawPlots() {
    plots.forEach((plot) => plot.destroy());
    plotContainer.replaceChildren();
    const lines = (comparison?.lines ?? []).flatMap((line, index) => {
      const quantity = line[getQuantity()].some((value) => value != null) ? getQuantity() : "measured";
      const { unit = "", role = "point" } = channels.get(line.name) ?? {};
      const title = {
        measured: formatLabel(role === "point" ? "Reading" : line.name, unit),
        departure: formatLabel("Measured minus expected", unit),
        scaled: "Departure, in half-widths of each point's band",
      }[quantity];
      const colour = getSeriesColour(index);
      return line.time.length
        ? [{ ...line, values: line[quantity], unit: quantity === "scaled" ? "" : unit, quantity, title, colour }]
        : [];
    });
    plots = [...Map.groupBy(lines, ({ title }) => title).values()].map(drawPlot);
    const interval = comparison?.sample_interval && formatAge(comparison.sample_interval).replace(" ago", "");
    const samplingNote = `Each line shows its last reading of every ${interval}. For every extreme, zoom in or choose 8 channels or fewer.`;
    hint.textContent = !comparison
      ? ""
      : !comparison.lines.length
        ? "Add channels to compare."
        : !lines.length
          ? "No readings in this period."
          : comparison.sample_interval >= 120e3
            ? samplingNote
            : "";
  }

  function drawPlot(lines) {
    const readout = createElement("span.readout");
    const caption = createElement("figcaption", {}, createElement("b", {}, lines[0].title), readout);
    const figure = plotContainer.appendChild(createElement("figure", {}, caption));
    const data = uPlot.join(lines.map(({ time, values }) => [time, values]));
    const options = createTimePlotOptions(timezone, { from: comparison.first, to: comparison.last }, setRange);
    const showReadout = (plot) => {
      const { idx, top } = plot.cursor;
      const distances = lines.map((_, i) => Math.abs(plot.valToPos(data[i + 1][idx] ?? NaN, "y") - top) || Infinity);
      const nearest = distances.indexOf(Math.min(...distances));
      const { name, unit } = lines[nearest];
      readout.textContent =
        idx == null ? "" : `${formatDateTime(data[0][idx])} · ${name} ${formatAmount(data[nearest + 1][idx], unit)}`;
    };
    const drawBand = (plot) => {
      const [top, bottom] = [1, -1].map((edge) => plot.valToPos(edge, "y", true));
      plot.ctx.fillStyle = getColour("band");
      plot.ctx.fillRect(plot.bbox.left, top, plot.bbox.width, bottom - top);
    };
    const isScaled = lines[0].quantity === "scaled";
    const bandScale = { range: (_, low, high) => uPlot.rangeNum(Math.min(low, -1), Math.max(high, 1), 0.1, true) };
    const series = lines.map(({ colour, time }) => ({
      stroke: colour,
      width: lines.length > 30 ? 1 / devicePixelRatio : 1.5, // a canvas draws one-pixel lines many times faster
      spanGaps: true,
      points: { show: time.length < 40 && lines.length <= 30, size: 5, fill: colour },
    }));
    const sizedOptions = {
      ...options,
      width: plotContainer.clientWidth,
      height: channels.get(lines[0].name)?.role === "point" ? 300 : 160,
      series: [{}, ...series],
      scales: { ...options.scales, ...(isScaled && { y: bandScale }) },
      hooks: { ...options.hooks, setCursor: [showReadout], drawAxes: isScaled ? [drawBand] : [] },
    };
    return new uPlot(sizedOptions, data, figure);
  }

  const stopResizing = redrawOnResize(plotContainer, drawPlots);
  DARK_SCHEME_QUERY.addEventListener("change", drawPlots);
  const selectionPanel = createElement("section.panel", {}, createElement("div.title", {}, search, options), legend);
  return {
    element: createElement(
      "div.structure",
      {},
      heading,
      createElement("section.panel", {}, controls, loader.errorMessage, plotContainer, hint),
      selectionPanel,
    ),
    async update(site) {
      [channels, timezone] = [new Map(site.channels.map((channel) => [channel.name, channel])), site.timezone];
      if (options.children.length !== channels.size)
        options.replaceChildren(...[...channels.keys()].sort().map((value) => createElement("option", { value })));
      renderLegend();
      await loader.update(site);
    },
    close() {
      loader.close();
      stopResizing();
      DARK_SCHEME_QUERY.removeEventListener("change", drawPlots);
      plots.forEach((plot) => plot.destroy());
    },
  };
}
