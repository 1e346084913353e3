// Shared form behaviour: the user's name, a busy state, and a confirmation before a suspicious value is saved.

import { ConnectionError, postJson, toSentence } from "./api.js";
import { cloneTemplate, getById } from "./dom.js";

const TOAST_DURATION_MS = 7000;
let toastTimer;

export function prefillName(input, { user }) {
  input.value = user || input.value || localStorage.getItem("name") || "";
  input.readOnly = Boolean(user);
}

// Runs `task` with `button` disabled. Does nothing if the button is already busy.
export async function runWhileBusy(button, task) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  button.disabled = true;
  try {
    await task();
  } finally {
    button.ariaBusy = null;
    button.disabled = false;
  }
}

export function showToast(text) {
  getById("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (getById("toast").textContent = ""), TOAST_DURATION_MS);
}

// Opens a dialog with a new form element, so that a late response to an earlier form cannot modify it.
// `save(fields)` submits it. `validate(fields)` resolves to a warning that needs confirmation, or to a falsy value.
// `update()` shows the current state after a refusal, so that the form can be sent again.
// `form` is by default a copy of the template `${id}-form`.
export function openForm(
  id,
  site,
  { title, button: buttonLabel = title, save, validate, update, refresh, form = cloneTemplate(`${id}-form`) },
) {
  const dialog = getById(id);
  const [submit, errorElement] = [form.querySelector(".primary"), form.querySelector(".error")];
  let isWarningShown;
  form.querySelector("h2").textContent = title;
  submit.textContent = buttonLabel;
  prefillName(form.elements.by, site);
  form.onreset = () => dialog.close();
  form.oninput = ({ target }) => {
    if (["by", "note", "replace"].includes(target.name)) return;
    [isWarningShown, submit.textContent, errorElement.textContent] = [false, buttonLabel, ""];
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    runWhileBusy(submit, async () => {
      const fields = Object.fromEntries(new FormData(form));
      const isOpen = () => form.isConnected && dialog.open;
      try {
        const warning = !isWarningShown && (await validate?.(fields));
        if (!isOpen()) return;
        if (warning) {
          [isWarningShown, submit.textContent, errorElement.textContent] = [
            true,
            `${buttonLabel} anyway`,
            `${toSentence(warning)} Is that right?`,
          ];
          return;
        }
        const { message, alerts } = await save(fields);
        localStorage.setItem("name", fields.by);
        if (isOpen()) dialog.close();
        showToast(alerts ? "Done, and written to the log." : message);
      } catch (error) {
        errorElement.textContent =
          error.message + (error instanceof ConnectionError ? " Try again: a repeat does no harm." : "");
        if (!isOpen()) showToast(`${title}: ${error.message}`);
        if (update && !(error instanceof ConnectionError)) {
          isWarningShown = false;
          submit.textContent = buttonLabel;
          return refresh().then(update);
        }
      }
      refresh();
    });
  };
  dialog.replaceChildren(form);
  dialog.showModal();
  return form;
}

// Resolves to the reason why `reading` is suspicious, or to "". Throws if it cannot be saved at all.
export async function validateReading(reading, correcting = false) {
  const {
    rows: [{ verdict, why: reason, age }],
  } = await postJson("preview", { readings: [reading], correcting });
  if (verdict === "refused" || verdict === "conflict") throw new Error(toSentence(reason));
  return [verdict === "suspicious" && reason, age && `its date is ${age} ago`].filter(Boolean).join("; ");
}
