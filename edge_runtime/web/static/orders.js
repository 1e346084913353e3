// On a hub: the orders that wait for the gateway, and the refused ones that nobody has seen yet.

import { createBadge, createDialogButton, createElement } from "./dom.js";
import { hasRole } from "./session.js";

// Returns the orders that concern any of `subjects`, which are alert ids or channel names.
export const findOrders = ({ open_orders: orders = [] }, subjects) =>
  orders.filter((order) => order.subjects.some((subject) => subjects.includes(subject)));

export const findAlertOrders = (site, alerts) =>
  findOrders(
    site,
    alerts.flatMap(({ id, channel }) => [id, channel]),
  ).filter(({ request }) => ["act", "rebaseline"].includes(request));

// A command may name a reading's time without its seconds.
export const findReadingOrders = (site, channel, time) =>
  findOrders(site, [channel]).filter(
    (order) =>
      ["correct", "withdraw"].includes(order.request) &&
      (order.time === time || order.time === Math.floor(time / 60e3) * 60e3),
  );

// Returns the list of `orders`, or false if there are none. `site` says which buttons the login may use.
export const createOrderList = (orders, site) =>
  orders.length > 0 &&
  createElement(
    "ul.orders",
    {},
    orders.map((order) => createOrderItem(order, site)),
  );

function createOrderItem({ id, request, summary, by, signed, reason }, { mayAct, role }) {
  const button = reason
    ? hasRole(role, "reader") && createDialogButton("dismiss", { id, summary }, "Mark as seen", "button.small")
    : mayAct && request !== "cancel" && createDialogButton("cancel", { id, summary }, "Cancel order", "button.small");
  return createElement(
    "li",
    {},
    reason ? createBadge("fault", "refused") : createBadge("waiting"),
    createElement(
      "div",
      {},
      summary,
      reason && createElement("b", {}, reason),
      createElement("small", {}, createElement("bdi", {}, by), `, ${signed}`),
    ),
    button,
  );
}
