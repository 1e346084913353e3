// The queue of unsent forms. A form stays on this device, with a banner on every view, until the server has taken it.
// An entry is { id, site, user, label, requests: [{ path, body }], error, mendHash }. One with an `error` waits for
// the user. A request may arrive twice, after a lost reply or from two tabs, so its action must be idempotent.

import { ConnectionError, postJson } from "./api.js";
import { createElement, getById, updateChildren } from "./dom.js";
import { showToast } from "./forms.js";
import { callStore } from "./storage.js";

const UPLOAD_TIMEOUT_MS = 180_000; // a photo of 600 kB at 32 kbit/s
const senders = new Map(); // by path
let site,
  refreshPage,
  lastPass = Promise.resolve(),
  pendingPassCount = 0;

// Replaces the plain POST to `path`. `send(body)` resolves to { message, remainder }, where `remainder` is what must
// stay in the queue, if anything: { body, error, label, mendHash }.
export const registerSender = (path, send) => senders.set(path, send);

export const listUnsentForms = async () =>
  (await callStore("unsent", "getAll")).filter((entry) => entry.site === site.name);

export const removeUnsentForm = (id) => callStore("unsent", "delete", id).then(renderBanner);

// Queues the POSTs in `requests`, to be sent in order, and resolves as soon as they are on this device's disk. If it
// rejects, nothing is queued and the caller must keep its form. `label` starts the banner's text.
export async function enqueueForm(label, requests) {
  await callStore("unsent", "add", { site: site.name, user: site.user, label, requests }).catch((error) => {
    throw new Error(`This device cannot keep the form: ${error.message}`);
  });
  navigator.storage?.persist();
  await renderBanner();
  schedulePass();
}

// Shows a banner about a form that was stored, until the user dismisses it.
export const addNotice = (label, text) =>
  callStore("unsent", "add", { site: site.name, user: site.user, label, requests: [], error: text });

// Call this after each refresh of the overview.
export function updateQueue(currentSite) {
  site = currentSite;
  renderBanner();
  if (!pendingPassCount) schedulePass();
}

function schedulePass() {
  pendingPassCount++;
  lastPass = lastPass
    .then(sendForms)
    .catch(reportError)
    .finally(() => pendingPassCount--);
}

async function sendForms() {
  if (site.lost) return;
  for (const entry of (await listUnsentForms()).filter(({ error }) => !error)) {
    try {
      await sendForm(entry);
    } catch (error) {
      if (error instanceof ConnectionError) return;
      await callStore("unsent", "put", { ...entry, error: error.message });
    }
    await renderBanner();
    refreshPage();
  }
}

// Sends the requests of `entry` in order, and records the progress after each.
async function sendForm(entry) {
  if (site.user && entry.user && entry.user !== site.user)
    throw new Error(`It was typed by ${entry.user}. Sent again, it is logged under the current login.`);
  const messages = [];
  while (entry.requests.length && !entry.error) {
    const [{ path, body }, ...laterRequests] = entry.requests;
    const { message, remainder } = await (senders.get(path)?.(body) ?? postJson(path, body, UPLOAD_TIMEOUT_MS));
    const { body: remainingBody, ...changes } = remainder || {};
    Object.assign(entry, changes, { requests: remainder ? [{ path, body: remainingBody }, ...laterRequests] : laterRequests });
    await (entry.requests.length ? callStore("unsent", "put", entry) : callStore("unsent", "delete", entry.id));
    messages.push(message);
  }
  if (messages[0]) showToast(messages[0]);
}

async function renderBanner() {
  updateChildren(getById("unsent"), (await listUnsentForms()).map(createBannerRow));
}

function createBannerRow({ id, label, requests, error, mendHash }) {
  const createButton = (command, text) =>
    createElement("button.small", { type: "button", "data-command": command, value: id }, text);
  if (!requests.length)
    return createElement(
      "p",
      {},
      createElement("span", {}, createElement("b", {}, label), ` ${error}`),
      createButton("dismiss", "Seen"),
    );
  const status = error ?? (site.lost ? "It is kept on this device, and is sent when contact is back." : "Sending…");
  return createElement(
    "p",
    {},
    createElement("span", {}, createElement("b", {}, `${label}: not stored${error ? "" : " yet"}.`), ` ${status}`),
    error && (mendHash ? createElement("a", { href: `${mendHash}?unsent=${id}` }, "Mend") : createButton("retry", "Send again")),
    error && createButton("discard", "Discard"),
  );
}

// `refresh` is called after a form has been sent.
export function attachQueue(refresh) {
  refreshPage = refresh;
  getById("unsent").onclick = async ({ target: { dataset, value } }) => {
    const entry = dataset.command && (await callStore("unsent", "get", Number(value)));
    if (!entry) return;
    if (dataset.command === "dismiss") return removeUnsentForm(entry.id);
    if (dataset.command === "discard") return confirm(`${entry.label}: discard it for good?`) && removeUnsentForm(entry.id);
    await callStore("unsent", "put", { ...entry, user: site.user, error: undefined });
    await renderBanner();
    schedulePass();
  };
}
