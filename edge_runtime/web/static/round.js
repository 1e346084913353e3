// The form for a round, in the site file's channel order. Its draft stays in localStorage until it is queued.

import { ConnectionError, postJson, toSentence } from "./api.js";
import { cloneTemplate, createElement } from "./dom.js";
import { prefillName, runWhileBusy } from "./forms.js";
import { listUnsentForms, removeUnsentForm } from "./queue.js";
import { enqueueRound, formatRoundTime } from "./round-sender.js";
import { createSheetPanel } from "./sheet.js";
import { formatCount, formatLastReading, formatNowForInput } from "./format.js";

const MAX_DRAFT_IDLE_MS = 3600e3; // after a longer pause, the next reading may belong to another round

// `unsentId` is the id of a queued round to mend, or 0 for the draft.
export function createRoundView(refresh, unsentId) {
  const form = cloneTemplate("round-form");
  const [list, submit, message] = ["ol", ".primary", ".error"].map((selector) => form.querySelector(selector));
  const { by, time, manual } = form.elements;
  const sheet = createSheetPanel(by, refresh);
  const items = new Map(); // by channel
  const staleNotice = form.querySelector(".stale");
  let storageKey, isOffline, isTimeEdited, editedAt;
  let shownWarning; // the verdict that the next save confirms
  let confirmedTime; // a back-dated time that the user has confirmed

  const getField = (name, part) => items.get(name).querySelector(`[data-part=${part}]`);
  const showReason = (name, reason) =>
    (items.get(name).querySelector(".doubt").textContent = reason ? toSentence(reason) : "");
  const getEnteredReadings = () =>
    [...items.keys()]
      .map((channel) => ({
        channel,
        ...Object.fromEntries(["value", "state", "finding", "note"].map((part) => [part, getField(channel, part).value.trim()])),
      }))
      .filter(({ value, state, finding, note }) => value || state || finding || note);

  function saveDraft() {
    const readings = getEnteredReadings();
    const suffix = { backdated: " with this date", suspicious: " anyway" }[shownWarning] ?? "";
    submit.textContent = `Save ${formatCount(readings.length, "reading")}${suffix}`;
    if (unsentId) return; // it stays in the queue meanwhile
    const draft = { format: 1, time: time.value, by: by.value, readings, editedAt };
    if (readings.length) localStorage.setItem(storageKey, JSON.stringify(draft));
    else localStorage.removeItem(storageKey);
  }

  // Locks a draft that was left unfinished until the user has chosen its time.
  function checkDraftAge() {
    const isStale = getEnteredReadings().length > 0 && Date.now() - editedAt > MAX_DRAFT_IDLE_MS;
    staleNotice.querySelector("b").textContent = formatRoundTime(time.value);
    [staleNotice.hidden, list.inert] = [!isStale, isStale];
    submit.hidden = isStale;
  }

  async function loadDraft() {
    if (!unsentId) return JSON.parse(localStorage.getItem(storageKey));
    const body = (await listUnsentForms()).find(({ id }) => id === unsentId)?.requests[0].body;
    if (!body) return location.replace("#round");
    return { ...body, time: body.readings[0].time, editedAt: Date.now() };
  }

  async function buildForm(site) {
    storageKey = `round ${site.name}`;
    for (const { name, formula } of site.channels.toSorted((a, b) => a.place - b.place)) {
      if (formula) continue;
      items.set(name, list.appendChild(cloneTemplate("round-item")));
      items.get(name).querySelector("b").textContent = name;
      for (const [part, label] of [
        ["value", name],
        ["state", `State of ${name}`],
        ["finding", `Finding at ${name}`],
        ["note", `Remark on ${name}`],
      ])
        getField(name, part).ariaLabel = label;
    }
    const draft = (await loadDraft()) ?? { time: formatNowForInput(), by: "", readings: [] };
    for (const [index, { channel, value, state, finding, note }] of draft.readings.entries()) {
      if (!items.has(channel)) continue;
      for (const [part, text] of Object.entries({ value, state, finding, note })) getField(channel, part).value = text ?? "";
      items.get(channel).querySelector("details").open = Boolean(state || finding || note);
      showReason(channel, draft.reasons?.[index]);
    }
    ({ time: time.value, by: by.value, editedAt = 0 } = draft);
    manual.checked = localStorage.getItem(`${storageKey} manual`) === "true";
    form.querySelector(".zone").textContent = site.timezone;
    prefillName(by, site);
    saveDraft();
  }

  // Throws if the user must look at the date or at a value first. The two are confirmed separately.
  function requireConfirmation(rows) {
    const suspiciousRows = rows.filter(({ verdict }) => verdict === "suspicious");
    if (shownWarning === "backdated") confirmedTime = time.value;
    if (rows.some(({ age }) => age) && confirmedTime !== time.value) {
      shownWarning = "backdated";
      throw new Error(`Nothing is saved yet: the date is ${rows.find(({ age }) => age).age} ago. Is that right?`);
    }
    if (suspiciousRows.length && shownWarning !== "suspicious") {
      shownWarning = "suspicious";
      items.get(suspiciousRows[0].channel).scrollIntoView({ block: "center" });
      throw new Error(`Nothing is saved yet: look at ${formatCount(suspiciousRows.length, "reading")} again.`);
    }
  }

  async function saveRound() {
    const readings = getEnteredReadings().map((reading) => ({ ...reading, time: time.value }));
    if (!readings.length) throw new Error("Type at least one reading.");
    const preview =
      !isOffline &&
      (await postJson("preview", { readings }).catch((error) => {
        if (!(error instanceof ConnectionError)) throw error;
      }));
    const rows = preview ? preview.rows : [];
    for (const name of items.keys()) showReason(name, rows.find(({ channel }) => channel === name)?.why);
    requireConfirmation(rows);
    const invalidChannels = rows
      .filter(({ verdict }) => ["refused", "conflict"].includes(verdict))
      .map(({ channel }) => channel);
    const validReadings = readings.filter(({ channel }) => !invalidChannels.includes(channel));
    if (validReadings.length) await enqueueRound(by.value, validReadings, Boolean(preview));
    localStorage.setItem("name", by.value);
    if (!invalidChannels.length) return clearForm();
    validReadings.forEach(({ channel }) => clearItem(channel));
    shownWarning = null;
    items.get(invalidChannels[0]).scrollIntoView({ block: "center" });
    throw new Error(`${formatCount(invalidChannels.length, "reading")} not stored: mend or clear what is left.`);
  }

  const submitRound = () =>
    runWhileBusy(submit, async () => {
      [message.textContent, list.inert, editedAt] = ["", true, Date.now()];
      await saveRound().catch((error) => (message.textContent = error.message));
      list.inert = false;
      saveDraft();
    });

  function clearItem(name) {
    for (const input of items.get(name).querySelectorAll("[data-part]")) input.value = "";
    showReason(name, "");
  }

  async function clearForm() {
    [...items.keys()].forEach(clearItem);
    [time.value, message.textContent, shownWarning, isTimeEdited] = [formatNowForInput(), "", null, false];
    saveDraft();
    checkDraftAge();
    if (!unsentId) return;
    await removeUnsentForm(unsentId);
    location.replace("#round");
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    submitRound();
  };
  form.oninput = ({ target }) => {
    isTimeEdited ||= target === time;
    if (target === manual) localStorage.setItem(`${storageKey} manual`, manual.checked);
    if (staleNotice.hidden) editedAt = Date.now();
    shownWarning = null;
    saveDraft();
  };
  staleNotice.onclick = ({ target }) => {
    if (!target.matches("button")) return;
    if (target.value === "now") time.value = formatNowForInput();
    editedAt = Date.now();
    saveDraft();
    checkDraftAge();
  };
  form.querySelector(".clear").onclick = () => confirm("Clear all that is typed here?") && clearForm();
  list.onclick = ({ target }) => {
    // a phone's number pad has no minus
    if (!target.matches(".minus")) return;
    const input = target.closest("li").querySelector("input");
    input.value = input.value.startsWith("-") ? input.value.slice(1) : `-${input.value}`;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    input.focus();
  };
  list.onkeydown = (event) => {
    // Enter focuses the next channel instead of submitting a partial round
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    const visibleItems = [...items.values()].filter((item) => item.offsetParent);
    (visibleItems[visibleItems.indexOf(event.target.closest("li")) + 1]?.querySelector("input") ?? submit).focus();
  };

  return {
    element: createElement("div.round", {}, form, sheet),
    async update(site) {
      isOffline = Boolean(site.lost);
      if (!storageKey) await buildForm(site);
      for (const channel of site.channels.filter(({ name }) => items.has(name))) {
        const item = items.get(channel.name);
        item.querySelector(".last").textContent = formatLastReading(channel);
        item.classList.toggle(
          "logged",
          channel.raw != null && !channel.manual && !getField(channel.name, "value").value,
        );
      }
      if (!isTimeEdited && !getEnteredReadings().length && time !== document.activeElement)
        time.value = formatNowForInput(); // until the round begins
      if (!submit.ariaBusy) checkDraftAge();
    },
  };
}
