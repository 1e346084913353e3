// The dialogs. A button opens one by naming it in `data-dialog`, with the displayed state as JSON in `data-about`.

import { getBinding } from "./alerts.js";
import { getJson, postJson } from "./api.js";
import { createElement, getById } from "./dom.js";
import { openForm, validateReading } from "./forms.js";
import { formatCount, formatDateTime, formatLastReading, formatNowForInput } from "./format.js";
import { findAlertOrders, findOrders, findReadingOrders } from "./orders.js";

const VERBS = {
  acknowledge: [
    "Acknowledge",
    "Reminders stop. The alert stays open until its condition goes, and people are told again if it gets worse.",
  ],
  shelve: ["Shelve", "No messages for this long, unless it gets worse. If it outlasts that, people are told again."],
  suspend: [
    "Take out of service",
    "No messages from the model until someone resumes it. A reading past the engineer's limits is still told.",
  ],
  resume: ["Resume", "If its condition is still there, people are told again."],
  accept: ["Accept", "The alert may end, though it is a new model or an edit of the site file that ends it."],
};
const MAX_NAMED_ALERTS = 8; // per dialog

function formatAlertList(alerts) {
  const lines = alerts.slice(0, MAX_NAMED_ALERTS).map(({ summary }) => summary);
  const otherCount = alerts.length - lines.length;
  return [...lines, ...(otherCount ? [`and ${formatCount(otherCount, "more alert")}`] : [])].join("\n");
}

export function attachDialogs(getSite, refresh) {
  // `options.waiting` are the waiting orders on the same subject. The user may replace the last of them.
  const showDialog = (id, { waiting = [], save, ...options }, subject, explanation) => {
    let replaceable = getSite().mayAct && waiting.at(-1);
    const replaceAndSave = async ({ replace, ...fields }) => {
      if (replace && replaceable) {
        await postJson("cancel", { order: replaceable.id, by: fields.by, note: fields.note });
        replaceable = null;
        form.elements.replace.closest("label").remove();
      }
      return save(fields);
    };
    const form = openForm(id, getSite(), { ...options, save: replaceAndSave, refresh });
    form.querySelector(".what").textContent = subject;
    form.querySelector(".explain").textContent = explanation;
    if (replaceable) {
      const checkbox = createElement("input", { type: "checkbox", name: "replace" });
      const label = createElement("label.check", {}, checkbox, `Replace the waiting order: ${replaceable.summary}`);
      form.querySelector(".error").before(label);
    }
    return form;
  };
  const removeOtherFields = (form, verb) =>
    form.querySelectorAll(`[data-for]:not([data-for=${verb}])`).forEach((field) => field.remove());

  const dialogOpeners = {
    act({ verb, ids }) {
      const [title, explanation] = VERBS[verb];
      const findAlerts = () => getSite().alerts.filter(({ id }) => ids.includes(id));
      let shownAlerts = [];
      const showAlerts = () => {
        if (findAlerts().length) shownAlerts = findAlerts();
        form.querySelector(".what").textContent = formatAlertList(shownAlerts);
      };
      const save = (fields) => {
        const binding = getBinding(shownAlerts);
        return postJson("act", { ...fields, ...binding, verb, ids: Object.keys(binding.seen), limits: "limits" in fields });
      };
      const waiting = findAlertOrders(getSite(), findAlerts());
      const form = showDialog("act", { title, save, update: showAlerts, waiting }, "", explanation);
      showAlerts();
      removeOtherFields(form, verb);
      form.elements.note.required = !["acknowledge", "resume"].includes(verb);
    },

    rebaseline({ point }) {
      let binding;
      const showPreview = async () => {
        const { text, warning } = await postJson("preview/rebaseline", { point, shift: form.elements.shift.value }).catch(
          (error) => ({ text: error.message }),
        );
        form.querySelector(".what").textContent = `${point}: ${text}`;
        form.querySelector(".doubt").textContent = warning ?? "";
        return warning;
      };
      const showPoint = () => {
        binding = getBinding(getSite().alerts.filter(({ channel }) => channel === point));
        return showPreview();
      };
      const form = showDialog(
        "act",
        {
          title: "Re-baseline",
          save: (fields) => postJson("rebaseline", { ...fields, ...binding, point }),
          validate: ({ shift }) => shift.trim() && showPreview(),
          update: showPoint,
          waiting: findOrders(getSite(), [point]).filter(({ request }) => request === "rebaseline"),
        },
        point,
        "Declare the departure benign. The model's alert ends. Measurements, limits and earlier scores stay. It can be undone.",
      );
      removeOtherFields(form, "rebaseline");
      form.elements.shift.onchange = showPreview;
      showPoint();
    },

    closeFinding({ item, summary, time }) {
      const save = (fields) => postJson("close_finding", { ...fields, item, time });
      const explanation = "The finding ends without a new inspection. It stays in the log, with your name and reason.";
      removeOtherFields(showDialog("act", { title: "Close the finding", save }, summary, explanation), "none");
    },

    cancel({ id, summary }) {
      const save = (fields) => postJson("cancel", { ...fields, order: id });
      const form = showDialog(
        "act",
        { title: "Cancel an order", button: "Cancel the order", save },
        summary,
        "The gateway will not carry it out, unless it has done so already.",
      );
      removeOtherFields(form, "none");
      form.elements.note.required = false;
      form.querySelector("[type=reset]").textContent = "Keep it";
    },

    dismiss({ id, summary }) {
      const save = ({ by }) => postJson("dismiss", { by, order: id });
      const explanation = "It was not carried out. It leaves this list and the fleet's row, and stays in the log.";
      const form = showDialog("act", { title: "Mark as seen", save }, summary, explanation);
      removeOtherFields(form, "none");
      form.elements.note.closest("label").remove();
    },

    undo(context) {
      const submitFields = (fields) => postJson("undo_rebaseline", { ...fields, ...context });
      removeOtherFields(
        showDialog(
          "act",
          { title: "Undo the re-baseline", button: "Undo", save: submitFields },
          `${context.point}, re-baselined after ${formatDateTime(context.seen)}`,
          "The expected value goes back, and the readings since then are scored again. That may raise the alarm again.",
        ),
        "none",
      );
    },

    amend({ verb, was: oldValue, ...context }) {
      const submitFields = (fields) => postJson(verb, { ...fields, ...context });
      const waiting = findReadingOrders(getSite(), context.channel, context.time);
      const update = async () => {
        const query = { channel: context.channel, to: context.time, limit: 1 };
        const [reading] = await getJson("readings", query).catch(() => []);
        if (reading?.time !== context.time || reading.raw === context.seen) return;
        context.seen = reading.raw;
        form.querySelector(".what").textContent = formatSubject(reading.raw ?? reading.status);
      };
      const formatSubject = (value) => `${context.channel} at ${formatDateTime(context.time)}: ${value}`;
      const validateValue = ({ value }) =>
        value != null && validateReading({ channel: context.channel, time: context.time, value }, true);
      const [title, explanation] =
        verb === "correct"
          ? ["Correct", "The first value is kept in the record. Scores and alerts follow the new one."]
          : [
              "Withdraw",
              "Its value is kept in the record, but counts no longer. For a wrong date, enter it again afterwards.",
            ];
      const form = showDialog(
        "amend",
        { title: `${title} a reading`, button: title, save: submitFields, validate: validateValue, update, waiting },
        formatSubject(oldValue),
        explanation,
      );
      removeOtherFields(form, verb);
    },

    enter({ chosen: selectedChannel }) {
      const { channels, timezone } = getSite();
      const form = showDialog(
        "enter",
        {
          title: "Enter a reading",
          button: "Save",
          save: (fields) => postJson("enter", fields),
          validate: validateReading,
        },
        "",
        "",
      );
      const { channel, value, state, time } = form.elements;
      const measuredChannels = channels.filter(({ formula }) => !formula).sort((a, b) => a.place - b.place);
      channel.append(
        ...measuredChannels.map(({ name }) =>
          createElement("option", { value: name, selected: name === selectedChannel }, name),
        ),
      );
      channel.onchange = () =>
        (form.querySelector(".explain").textContent = formatLastReading(
          measuredChannels.find(({ name }) => name === channel.value),
        ));
      channel.onchange();
      state.onchange = () => (value.required = !state.value);
      form.elements.finding.onchange = ({ target }) => (form.elements.note.required = Boolean(target.value));
      time.value = formatNowForInput();
      form.querySelector(".zone").textContent = timezone;
    },
  };

  document.addEventListener("click", ({ target: { dataset } }) => {
    if (dataset.dialog) dialogOpeners[dataset.dialog](JSON.parse(dataset.about));
  });
  getById("reading").onclick = () =>
    dialogOpeners.enter({ chosen: decodeURIComponent(location.hash.split(/[/?]/)[1] ?? "") });
}
