// The dialog that asks for a name and a reason, and then posts `fields` with them to `path`.

import { postJson } from "../static/api.js";

// Resolves to the response's message, or to undefined if the user cancels.
export function sendSigned(path, fields, user, { needsNote = true } = {}) {
  const dialog = document.querySelector("dialog");
  const form = dialog.querySelector("form");
  const [errorElement, button] = [form.querySelector(".error"), form.querySelector(".primary")];
  form.querySelector(".who").hidden = form.by.disabled = Boolean(user);
  errorElement.textContent = form.note.value = "";
  form.note.required = needsNote;
  form.note.closest("label").hidden = !needsNote;
  dialog.showModal();
  return new Promise((resolve) => {
    let resultMessage;
    dialog.onclose = () => resolve(resultMessage);
    form.onreset = () => dialog.close();
    form.onsubmit = async (event) => {
      event.preventDefault();
      button.disabled = true;
      try {
        resultMessage = (await postJson(path, { ...fields, by: form.by.value, note: form.note.value })).message;
        dialog.close();
      } catch (error) {
        errorElement.textContent = error.message;
      }
      button.disabled = false;
    };
  });
}
