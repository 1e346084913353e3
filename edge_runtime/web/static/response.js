// A channel's readings against the reservoir level, coloured by year, with the expected curve.

import { getJson } from "./api.js";
import { createChart, createLegendEntry, formatAmount, formatLabel, redrawOnResize } from "./chart.js";
import { createChannelLink, createElement } from "./dom.js";
import { formatDateTime } from "./format.js";
import { createLoader } from "./structure.js";

export function createResponseView(name, query) {
  const [legend, readout, container] = ["figcaption.years", "p.readout", "div.plots"].map((tag) => createElement(tag));
  let response,
    units = {};
  const loader = createLoader(
    `response/${encodeURIComponent(name)}`,
    query,
    () => getJson("response", { channel: name }),
    (latestResponse) => {
      response = latestResponse;
      drawChart();
    },
  );
  legend.onclick = ({ target: { value } }) => {
    loader.setParameters({ year: value === query.get("year") ? null : value }, false);
    drawChart();
  };

  function drawChart() {
    legend.replaceChildren();
    container.replaceChildren();
    readout.textContent = response?.time.length === 0 ? "It has no readings with a reservoir level." : "";
    if (!response?.time.length || !container.clientWidth) return;
    const { time, level, measured, year, curve_level, curve_expected, year_colours } = response;
    const chart = createChart(
      container.clientWidth,
      Math.min(520, container.clientWidth + 40),
      { label: formatLabel("Reservoir level", units.level), values: level },
      { label: formatLabel(name, units.point), values: [...measured, ...curve_expected] },
    );
    const vertices = level.map((value, i) => [value, measured[i]]);
    const verticesByYear = Object.groupBy(vertices, (_, i) => year[i]);
    const selectedYear = Object.hasOwn(verticesByYear, query.get("year")) ? query.get("year") : null;
    const paths = {};
    for (const [key, yearVertices] of Object.entries(verticesByYear)) {
      paths[key] = chart.addDots(
        selectedYear && key !== selectedYear ? "dimmed" : "year",
        yearVertices,
        year_colours[key],
      );
      const attributes = { type: "button", value: key, "aria-pressed": String(key === selectedYear) };
      legend.append(createLegendEntry(year_colours[key], key, "button.small", attributes));
    }
    if (selectedYear) chart.element.append(paths[selectedYear]);
    const curve = curve_level.map((value, i) => [value, curve_expected[i]]);
    chart.addLine("casing", curve);
    chart.addLine("expected-curve", curve);
    if (curve.length) legend.append(createElement("span.key.curve", {}, "expected, averaged over the seasons"));
    chart.trackPointer(vertices, (i) => {
      readout.textContent = `${formatDateTime(time[i])} · ${formatAmount(measured[i], units.point)} at level ${formatAmount(level[i], units.level)}`;
    });
    container.append(chart.element);
  }

  const stopResizing = redrawOnResize(container, drawChart);
  return {
    element: createElement(
      "div.structure",
      {},
      createElement("h1", {}, createChannelLink(name), " against the level"),
      createElement("figure.panel", {}, legend, loader.errorMessage, readout, container),
    ),
    update(site) {
      const findUnit = (predicate) => site.channels.find(predicate)?.unit ?? "";
      units = { point: findUnit((channel) => channel.name === name), level: findUnit(({ role }) => role === "level") };
      return loader.update(site);
    },
    close: () => [loader.close(), stopResizing()],
  };
}
