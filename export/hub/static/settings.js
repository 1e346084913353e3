// A site's channels and routes, and the order that changes them.

import { getJson, postJson } from "../static/api.js";
import { createBadge, createElement, updateChildren } from "../static/dom.js";
import { createOrderList, findOrders } from "../static/orders.js";
import { hasRole, logOut } from "../static/session.js";
import { sendSigned } from "./signed.js";

const RELOAD_DELAY_MS = 2000; // the gateway sends its new settings shortly after its receipt
const getById = (id) => document.getElementById(id);
const form = document.querySelector(".settings");
const [search, errorElement] = [form.querySelector("[type=search]"), form.querySelector(".error")];
const getNonEmptyLines = (field) => field.value.split("\n").filter((line) => line.trim());
let user;

async function loadSettings() {
  const settings = await getJson("settings");
  user = settings.user;
  getById("site").textContent = settings.site;
  getById("undo").hidden = !settings.undo;
  getById("log-out").hidden = !user;
  const mayAct = hasRole(settings.role, "engineer");
  form.querySelector(".more").hidden = !mayAct;
  const orders = settings.open_orders.filter(({ summary }) => summary.startsWith("change "));
  updateChildren(getById("orders"), createOrderList(orders, { mayAct, role: settings.role }));
  getById("values").replaceChildren(
    ...settings.values.map(([key, value]) =>
      createElement(
        "label",
        {},
        createElement("span", {}, key, findOrders(settings, [key]).length > 0 && [" ", createBadge("watch", "waiting")]),
        createElement("input", { value, readonly: !mayAct, "data-key": key, spellcheck: "false", autocapitalize: "off" }),
      ),
    ),
  );
  filterSettings();
}

function filterSettings() {
  const searchText = search.value.trim().toLowerCase();
  for (const label of getById("values").children) label.hidden = !label.textContent.toLowerCase().includes(searchText);
}

function collectChanges() {
  const changedInputs = [...getById("values").querySelectorAll("input")].filter(
    (input) => input.value !== input.defaultValue,
  );
  const [filledInputs, emptiedInputs] = [true, false].map((isFilled) =>
    changedInputs.filter((input) => Boolean(input.value.trim()) === isFilled),
  );
  return {
    assign: [
      ...filledInputs.map((input) => `${input.dataset.key} = ${input.value}`),
      ...getNonEmptyLines(form.elements.assign),
    ],
    append: getNonEmptyLines(form.elements.append),
    remove: emptiedInputs.map((input) => input.dataset.key),
  };
}

async function submitChanges(changes) {
  const { edits, rows } = await postJson("difference", changes);
  updateChildren(
    document.querySelector(".difference"),
    rows.map(([key, oldValue, newValue]) =>
      createElement(
        "li",
        {},
        createElement("b", {}, key),
        createElement("span", {}, oldValue ?? "not set", " → ", createElement("b", {}, newValue ?? "not set")),
      ),
    ),
  );
  setDialogText("Send this change?", "The gateway checks it before it counts.", "Send");
  const resultMessage = await sendSigned(changes.undo ? "undo_configure" : "configure", { edits }, user);
  if (!resultMessage) return;
  getById("outcome").textContent = resultMessage;
  form.inert = true;
  await new Promise((resolve) => setTimeout(resolve, RELOAD_DELAY_MS));
  form.inert = false;
  form.elements.assign.value = form.elements.append.value = "";
  await loadSettings();
}

function setDialogText(title, explanation, buttonLabel) {
  for (const [selector, text] of Object.entries({ h2: title, ".explain": explanation, ".primary": buttonLabel }))
    document.querySelector(`dialog ${selector}`).textContent = text;
}

// `action` is "cancel" or "dismiss".
async function closeOrder(action, { id, summary }) {
  const title = action === "cancel" ? "Cancel the order" : "Mark as seen";
  updateChildren(document.querySelector(".difference"));
  setDialogText(title, summary, title);
  const resultMessage = await sendSigned(action, { order: id }, user, { needsNote: false });
  if (!resultMessage) return;
  getById("outcome").textContent = resultMessage;
  await loadSettings();
}

function runAndShowError(task) {
  errorElement.textContent = getById("outcome").textContent = "";
  task().catch((error) => (errorElement.textContent = error.message));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  runAndShowError(() => submitChanges(collectChanges()));
});
getById("undo").addEventListener("click", () => runAndShowError(() => submitChanges({ undo: true })));
getById("orders").addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.dialog) runAndShowError(() => closeOrder(dataset.dialog, JSON.parse(dataset.about)));
});
getById("log-out").onclick = logOut;
search.addEventListener("input", filterSettings);
runAndShowError(loadSettings);
