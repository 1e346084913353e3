// One channel: its alerts, plots, readings and log. Each zoom fetches that period at a higher resolution.

import { renderAlerts } from "./alerts.js";
import { getJson } from "./api.js";
import { createChannelBadge, createDialogButton, createElement, createManualIcon, updateChildren } from "./dom.js";
import { createLogView } from "./log.js";
import { createOrderList, findAlertOrders, findOrders } from "./orders.js";
import { DARK_SCHEME_QUERY, SPANS, drawPlots, parsePeriod } from "./plots.js";
import { createReadingsPanel } from "./readings.js";
import { createViewLinks } from "./structure.js";
import { formatAge, formatDate, formatDateTime, formatNumber, getDayEnd, getDayStart } from "./format.js";

const ZOOM_STEPS = [
  ["‹", "Earlier", -0.5, -0.5],
  ["−", "Zoom out", -0.5, 0.5],
  ["+", "Zoom in", 0.25, -0.25],
  ["›", "Later", 0.5, 0.5],
];
const HINT = matchMedia("(hover: none)").matches ? "Tap a plot to read it." : "Drag across a plot to zoom.";

export function createChannelView(name, query) {
  const [headingSection, alerts, plotContainer, hint] = [
    createElement("section.heading"),
    createElement("section.alerts"),
    createElement("div.plots"),
    createElement("p.remark"),
  ];
  const orders = createElement("section");
  const download = createElement("a.button", { download: true }, "Download CSV");
  const dateInputs = ["From", "To"].map((label) =>
    createElement("input", { type: "date", "aria-label": label, min: "1850-01-01", max: "2999-12-31" }),
  );
  const [readings, log, viewLinks] = [createReadingsPanel(name), createLogView(name), createViewLinks(name)];
  let period = parsePeriod(query);
  let site,
    channel,
    series,
    visiblePeriod,
    plots,
    drawnKey,
    loadedKey,
    showsVelocity, // undefined until the user chooses: then it is shown in an emergency
    latestRequestId = 0;

  async function loadSeries() {
    const requestId = ++latestRequestId;
    const newest = Math.max(channel.time ?? -Infinity, channel.state_time ?? -Infinity);
    const from = (newest > -Infinity ? newest : site.now) - SPANS[period.span];
    const range = period.span ? (from > -Infinity ? { from } : {}) : period;
    const [response] = await Promise.all([
      getJson("series", { channel: name, ...range }),
      readings.update(site, channel, period.to),
    ]);
    const cacheKey = JSON.stringify([response, period, channel.rebaselines, channel.emergency]);
    if (requestId !== latestRequestId || cacheKey === drawnKey) return;
    [series, drawnKey] = [response, cacheKey];
    const times = [...series.readings.time, ...series.states.map(([time]) => time)];
    visiblePeriod = { from: period.from ?? Math.min(...times), to: period.to ?? Math.max(...times) };
    redrawPlots();
    download.href = `readings.csv?${new URLSearchParams({ channel: name, ...range })}`;
    hint.textContent = !plots
      ? "No readings in this period."
      : `${series.thinned ? "Showing the extremes of each interval; zoom in for every reading. " : ""}${HINT}`;
    for (const button of spanButtons) button.ariaPressed = String(button.textContent === period.span);
    [visiblePeriod.from, visiblePeriod.to].forEach((time, index) => {
      if (Number.isFinite(time) && dateInputs[index] !== document.activeElement)
        dateInputs[index].value = formatDate(time);
    });
  }

  const isVelocityShown = () => showsVelocity ?? Boolean(channel?.emergency);

  function redrawPlots() {
    plots?.close();
    velocityButton.hidden = channel?.role !== "point";
    velocityButton.ariaPressed = String(isVelocityShown());
    plots = series?.readings.time.length
      ? drawPlots(plotContainer, series, channel, site.timezone, visiblePeriod, setPeriod, isVelocityShown())
      : null;
  }

  function setPeriod(nextPeriod) {
    period = nextPeriod.span ? nextPeriod : { from: Math.floor(nextPeriod.from), to: Math.ceil(nextPeriod.to) };
    history.replaceState(null, "", `#channel/${encodeURIComponent(name)}?${new URLSearchParams(period)}`);
    loadSeries().catch((error) => (hint.textContent = error.message));
  }

  const createButton = (label, title, onclick) =>
    Object.assign(createElement("button", { type: "button", title, "aria-label": title }, label), { onclick });
  const spanButtons = Object.keys(SPANS).map((span) => createButton(span, null, () => setPeriod({ span })));
  const velocityButton = createButton("Velocity", null, () => {
    showsVelocity = !isVelocityShown();
    redrawPlots();
  });
  const stepButtons = ZOOM_STEPS.map(([label, title, start, end]) =>
    createButton(label, title, () => {
      const width = Math.max(visiblePeriod?.to - visiblePeriod?.from, 60e3);
      if (Number.isFinite(visiblePeriod?.to))
        setPeriod({ from: visiblePeriod.from + start * width, to: visiblePeriod.to + end * width });
    }),
  );
  for (const input of dateInputs) {
    input.onchange = () => {
      // a date beyond the other one shows just that day
      if (!input.value || !input.validity.valid) return;
      const [first, last] =
        dateInputs[0].value && dateInputs[0].value <= dateInputs[1].value ? dateInputs : [input, input];
      setPeriod({ from: getDayStart(first.value), to: getDayEnd(last.value) });
    };
  }
  DARK_SCHEME_QUERY.addEventListener("change", redrawPlots); // a canvas keeps the colours that it was drawn in

  const controls = createElement(
    "div.title",
    {},
    createElement("div.choice", {}, spanButtons),
    createElement("div.dates", {}, dateInputs[0], "to", dateInputs[1]),
    createElement("div.choice", {}, stepButtons),
    createElement("div.choice", {}, velocityButton),
    download,
  );
  return {
    element: createElement(
      "div.channel",
      {},
      headingSection,
      alerts,
      orders,
      createElement("section.panel", {}, controls, plotContainer, hint),
      viewLinks.element,
      readings.element,
      log.element,
    ),
    close() {
      latestRequestId++;
      plots?.close();
      DARK_SCHEME_QUERY.removeEventListener("change", redrawPlots);
    },
    async update(latestSite) {
      site = latestSite;
      channel = site.channels.find((candidate) => candidate.name === name);
      if (!channel) return this.element.replaceChildren(createElement("h1", {}, `This site has no channel ${name}.`));
      const channelAlerts = site.alerts.filter((alert) => alert.channel === name);
      updateChildren(headingSection, createHeading(site, channel, channelAlerts));
      const cardOrders = findAlertOrders(site, channelAlerts);
      const otherOrders = findOrders(site, [name]).filter((order) => !cardOrders.includes(order));
      orders.hidden = !otherOrders.length;
      updateChildren(orders, createOrderList(otherOrders, site));
      const cacheKey = JSON.stringify([site.version, channel, site.mayAct, site.open_orders]);
      await Promise.all([
        renderAlerts(alerts, channelAlerts, site),
        !site.lost && cacheKey !== loadedKey && loadSeries(),
        !site.lost && log.update(),
        !site.lost && viewLinks.update(site),
      ]);
      if (!site.lost) loadedKey = cacheKey; // set last, so that a failed load is retried
    },
  };
}

function createHeading(site, channel, alerts) {
  const {
    name,
    status,
    reason,
    time,
    measured,
    expected,
    lower,
    upper,
    unit,
    manual,
    state,
    formula,
    trend,
    rebaselines = [],
  } = channel;
  const latestReadingText =
    time == null
      ? "No reading yet"
      : `${formatNumber(measured, status === "fault" ? null : upper - lower)} ${unit} at ${formatDateTime(time)}, ${formatAge(site.now - time)}`;
  const createRebaselineLine = (entry) =>
    createElement(
      "p",
      {},
      `Re-baselined by ${entry.shift > 0 ? "+" : ""}${formatNumber(entry.shift, upper - lower)} ${unit} after ${formatDateTime(entry.since)}. `,
      createElement("bdi", {}, entry.by),
      ": ",
      createElement("bdi", {}, entry.note),
      " ",
      site.mayAct &&
        entry === rebaselines.at(-1) &&
        createDialogButton("undo", { point: name, seen: entry.since }, "Undo", "button.small"),
    );
  return [
    createElement("h1", {}, name),
    createChannelBadge(channel),
    site.mayAct &&
      expected != null &&
      !alerts.some(({ check }) => check === "behaviour") &&
      createDialogButton("rebaseline", { point: name }, "Re-baseline", "button.small.aside"),
    createElement("p", {}, manual && createManualIcon(), latestReadingText, reason && !alerts.length && ` · ${reason}`),
    state && createElement("p", {}, `Found ${state} at ${formatDateTime(channel.state_time)}`),
    formula && createElement("p", {}, "Derived: ", createElement("code", {}, formula)),
    trend && createElement("p", {}, trend),
    rebaselines.map(createRebaselineLine),
  ];
}
