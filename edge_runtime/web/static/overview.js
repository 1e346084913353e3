// The default view: a verdict, the open alerts, the gateway's health, and every channel with the worst first.

import { renderAlerts } from "./alerts.js";
import {
  createChannelBadge,
  createChannelLink,
  createElement,
  createIcon,
  createManualIcon,
  createTable,
  updateChildren,
} from "./dom.js";
import { createOrderList } from "./orders.js";
import { createDuePanel, createFailureModePanel } from "./surveillance.js";
import { createVerdictBanner } from "./verdict.js";
import { formatAge, formatDateTime, formatNumber } from "./format.js";

const COLUMNS = [
  ["status", "Status"],
  ["name", "Channel"],
  ["measured", "Measured"],
  ["expected", "Expected"],
  ["place", "Against its band"],
  ["age", "Last reading"],
];
const GAUGE_RANGE = 3; // half-widths of the band, to either side

export function createOverviewView() {
  const [banner, alerts, health, rows] = [
    createElement("section"),
    createElement("section.alerts"),
    createElement("ul.health"),
    createElement("tbody"),
  ];
  const emergencies = createElement("section.alerts");
  const [failureModes, dueWork] = [createElement("section.surveillance"), createElement("section.surveillance")];
  const orders = createElement("section.panel.open-orders");
  const search = createElement("input", {
    type: "search",
    placeholder: "Find a channel",
    "aria-label": "Find a channel",
  });
  const channels = createElement(
    "section.panel.channels",
    {},
    createElement("div.title", {}, createElement("h2", {}, "Channels"), search),
    createTable(COLUMNS, rows),
  );
  let site;
  const renderChannels = () => {
    const matches = site.channels.filter(({ name }) => name.toLowerCase().includes(search.value.trim().toLowerCase()));
    updateChildren(
      rows,
      matches.map((channel) => createRow(channel, site)),
    );
  };
  search.addEventListener("input", renderChannels);
  return {
    element: createElement(
      "div.overview",
      {},
      banner,
      emergencies,
      failureModes,
      alerts,
      dueWork,
      orders,
      channels,
      createElement(
        "section.panel.gateway",
        {},
        createElement("div.title", {}, createElement("h2", {}, "Gateway")),
        health,
      ),
    ),
    update(latestSite) {
      site = latestSite;
      channels.hidden = !site.channels.length; // a hub's own alerts
      updateChildren(banner, createVerdictBanner(site));
      updateChildren(failureModes, createFailureModePanel(site));
      updateChildren(dueWork, createDuePanel(site));
      updateChildren(health, site.health.map(createHealthItem));
      orders.hidden = !site.open_orders?.length;
      updateChildren(
        orders,
        createElement("div.title", {}, createElement("h2", {}, "Orders")),
        createOrderList(site.open_orders ?? [], site),
      );
      renderChannels();
      return Promise.all([
        renderAlerts(emergencies, site.alerts.filter((alert) => alert.emergency), site),
        renderAlerts(alerts, site.alerts.filter((alert) => !alert.emergency), site),
      ]);
    },
  };
}

function createHealthItem({ name, ok, text }) {
  const status = ok === undefined ? "unknown" : ok === null ? "unset" : ok ? "normal" : "watch";
  return createElement(
    `li.${status}`,
    {},
    createIcon(status),
    createElement("b", {}, name),
    createElement("span", {}, text),
  );
}

function createRow(channel, { now, lost }) {
  const { measured, expected, lower, upper, time, unit, role, status } = channel;
  const formatAmount = (value) => [
    formatNumber(value, status === "fault" ? null : upper - lower),
    value != null && unit && createElement("small", {}, ` ${unit}`),
  ];
  const isRated = expected != null && measured != null && status !== "fault";
  return createElement(
    "tr",
    {},
    createElement("td.status", { title: channel.reason || null }, createChannelBadge(channel)),
    createElement(
      "td.name",
      {},
      createChannelLink(channel.name),
      !["point", channel.name].includes(role) && createElement("small", {}, ` ${role.replace("_", " ")}`),
      channel.state && createElement("small", {}, ` found ${channel.state}`),
      channel.trend_remark && createElement("small.trend", {}, channel.trend_remark),
    ),
    createElement("td.measured", {}, channel.manual && createManualIcon(), formatAmount(measured)),
    createElement("td.expected", {}, isRated && formatAmount(expected)),
    createElement("td.place", {}, isRated && createGauge(channel)),
    createElement(
      "td.age",
      { title: time && formatDateTime(time) },
      time == null ? "none yet" : lost ? formatDateTime(time) : formatAge(now - time),
    ),
  );
}

function createGauge({ measured, lower, upper, status }) {
  const departure = (2 * measured - lower - upper) / (upper - lower || 1);
  const relation = Math.abs(departure) <= 1 ? "within" : departure > 0 ? "above" : "below";
  const leftPercent = Math.round(50 + (50 * Math.max(-GAUGE_RANGE, Math.min(GAUGE_RANGE, departure))) / GAUGE_RANGE);
  const marker = createElement(`i.${status}`);
  marker.style.left = `${leftPercent}%`;
  return createElement("span.gauge", { role: "img", "aria-label": `${relation} its band` }, marker);
}
