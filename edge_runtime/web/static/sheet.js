// Uploads a round's sheet, previews each reading's verdict, and saves the selected readings.

import { postJson, toSentence } from "./api.js";
import { cloneTemplate, createBadge, createElement, createTable, updateChildren } from "./dom.js";
import { runWhileBusy, showToast } from "./forms.js";
import { formatCount, formatDateTime } from "./format.js";

const MAX_BYTES = 1e6;
const COLUMNS = [
  ["pick", "Save"],
  ["status", "It is"],
  ["name", "Channel"],
  ["when", "Time"],
  ["measured", "Raw value"],
  ["note", "Remark"],
];
const VERDICT_STATUSES = { conflict: "alarm", refused: "fault", suspicious: "watch", backdated: "unrated", new: "normal", repeated: "over" }; // the most severe first

// `nameInput` is the input element with the user's name.
export function createSheetPanel(nameInput, refresh) {
  const panel = cloneTemplate("sheet-panel");
  const [file, result, saveButton, message] = ["input", ".result", ".primary", ".error"].map((selector) =>
    panel.querySelector(selector),
  );
  const conventions = panel.querySelector(".pair");
  let rows = [],
    omissions = [], // the lines that gave no row
    latestRequestId = 0;
  const getSelectedRows = () => [...result.querySelectorAll("td :checked")].map((checkbox) => rows[checkbox.value]);
  const updateSaveButton = () => {
    saveButton.textContent = `Save ${formatCount(getSelectedRows().length, "reading")} from the sheet`;
    saveButton.hidden = !getSelectedRows().length;
  };
  const showError = (error) => (message.textContent = error.message);

  async function previewSheet([sheet]) {
    const requestId = ++latestRequestId;
    result.replaceChildren(sheet ? createElement("p.remark", {}, "Reading the sheet…") : "");
    [message.textContent, saveButton.hidden] = ["", true];
    conventions.hidden = !sheet;
    if (!sheet) return;
    const chosen = [...conventions.querySelectorAll("select")].map(({ name, value }) => [name, value || null]);
    const response = await uploadSheet(sheet, Object.fromEntries(chosen)).catch((error) => error);
    if (requestId !== latestRequestId) return;
    result.replaceChildren();
    if (response instanceof Error) return showError(response);
    if (response.question) {
      conventions.querySelector(`[name=${response.question.setting}]`).focus();
      return (message.textContent = `${toSentence(response.question.text)} Choose above.`);
    }
    omissions = response.omissions;
    const backdatedCount = response.rows.filter(({ verdict }) => verdict === "backdated").length;
    const order = Object.keys(VERDICT_STATUSES);
    rows = response.rows.toSorted((a, b) => order.indexOf(a.verdict) - order.indexOf(b.verdict));
    const counts = order.map((verdict) => [rows.filter((row) => row.verdict === verdict).length, verdict]);
    updateChildren(
      result,
      createElement(
        "p.counts",
        {},
        counts
          .filter(([rowCount]) => rowCount)
          .map(([rowCount, verdict]) => createBadge(VERDICT_STATUSES[verdict], `${rowCount} ${verdict}`)),
      ),
      response.notes.map((note) => createElement("p.remark", {}, toSentence(note))),
      createOmissionList(omissions),
      backdatedCount > 0 &&
        createElement(
          "label.check",
          {},
          createElement("input", { type: "checkbox", name: "backdated" }),
          `The dates are right: tick ${formatCount(backdatedCount, "backdated reading")}`,
        ),
      createTable(COLUMNS, createElement("tbody", {}, rows.map(createRow))),
    );
    updateSaveButton();
  }

  // Saves the selected rows, and then lists every row and line of the sheet that is not stored.
  async function saveSheet() {
    const selectedRows = getSelectedRows();
    const reply = await postJson("round", { by: nameInput.value, readings: selectedRows.map(toReading) });
    localStorage.setItem("name", nameInput.value);
    showToast(reply.message.split("\n")[0]);
    refresh();
    rows = [
      ...(reply.refused ?? []).map(({ index, reason }) => ({ ...selectedRows[index], verdict: "refused", why: reason })),
      ...rows.filter((row) => row.verdict !== "repeated" && !selectedRows.includes(row)),
    ];
    const unsavedCount = rows.length + omissions.length;
    file.value = "";
    previewSheet([]);
    if (!unsavedCount) return;
    updateChildren(
      result,
      createElement("h3", {}, `Not saved: ${formatCount(unsavedCount, "row")} of the sheet`),
      createOmissionList(omissions),
      rows.length > 0 && createTable(COLUMNS, createElement("tbody", {}, rows.map(createRow))),
    );
    for (const checkbox of result.querySelectorAll(":checked")) checkbox.checked = false;
  }

  file.onchange = () => {
    for (const select of conventions.querySelectorAll("select")) select.value = "";
    previewSheet(file.files);
  };
  conventions.onchange = () => previewSheet(file.files);
  result.onchange = ({ target }) => {
    if (target.name === "backdated")
      for (const checkbox of result.querySelectorAll("td input"))
        if (rows[checkbox.value].verdict === "backdated") checkbox.checked = target.checked;
    updateSaveButton();
  };
  saveButton.onclick = () => nameInput.reportValidity() && runWhileBusy(saveButton, () => saveSheet().catch(showError));
  return panel;
}

const toReading = ({ verdict, why, age, ...reading }) => reading;
const createOmissionList = (omissions) =>
  createElement("div.omissions", {}, omissions.map((text) => createElement("p", {}, toSentence(text))));

async function uploadSheet(sheet, conventions) {
  if (sheet.size > MAX_BYTES) throw new Error("A round's sheet may have 1 MB at most.");
  const bytes = new Uint8Array(await sheet.arrayBuffer());
  return postJson("sheet", { ...conventions, content: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) });
}

const createRow = ({ channel, time, value, state, by, note, verdict, why: reason, age }, index) =>
  createElement(
    "tr",
    {},
    createElement(
      "td.pick",
      {},
      ["new", "backdated", "suspicious"].includes(verdict) &&
        createElement("input", {
          type: "checkbox",
          value: index,
          checked: verdict === "new",
          "aria-label": `Save ${channel} at ${formatDateTime(time)}`,
        }),
    ),
    createElement("td.status", {}, createBadge(VERDICT_STATUSES[verdict], verdict)),
    createElement("td.name", {}, channel),
    createElement("td.when", {}, formatDateTime(time), age && createElement("small", {}, ` ${age} ago`)),
    createElement("td.measured", {}, [value, state].filter((part) => part != null && part !== "").join(", ")),
    createElement(
      "td.note",
      {},
      reason && createElement("b", {}, reason),
      (by || note) && createElement("small", { dir: "auto" }, [by, note].filter(Boolean).join(": ")),
    ),
  );
