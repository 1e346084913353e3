// Event mode: its notice above every view, its dialog, and the view of what is outstanding and what has changed.

import { getJson, postJson } from "./api.js";
import { createBadge, createChannelLink, createElement, createIcon, updateChildren } from "./dom.js";
import { formatAge, formatCount, formatDateTime, formatNowForInput, formatNumber } from "./format.js";
import { openForm } from "./forms.js";

// The badge of each verdict, in the order of display.
const VERDICT_TONES = { changed: "alarm", "changed, and back": "watch", "cannot tell": "unrated", "no change": "normal" };
const STATUS_TONES = { outstanding: "watch", overdue: "watch", due: "waiting", done: "normal" };

export const formatEventTitle = ({ kind, since }) =>
  `${kind.charAt(0).toUpperCase()}${kind.slice(1)} of ${formatDateTime(since).replaceAll("-", "-\u2060")}`; // no break in the date

export function renderEventNotice(element, { event }) {
  element.hidden = !event || location.hash === "#event";
  if (event) element.textContent = `Event mode. ${formatEventTitle(event)}: see what is outstanding`;
}

export function createEventView(refresh) {
  const element = createElement("div.event-view");
  let site;
  element.onclick = ({ target }) => {
    const { request } = target.dataset;
    if (request) openEventForm(request, site, (fields) => postJson(request, fields), refresh);
  };
  return {
    element,
    async update(latestSite) {
      site = latestSite;
      const { progress } = await getJson("event");
      updateChildren(
        element,
        createBanner(progress),
        progress && [createChanges(progress, site), createChecklists(progress, site)],
        createActions(progress, site),
      );
    },
  };
}

// Opens the dialog of `request`, "declare_event" or "end_event", and returns its form. `send(fields)` submits it.
// `extraFields` are elements to show before the user's name.
export function openEventForm(request, { user, timezone }, send, refresh, extraFields = []) {
  const isEnding = request === "end_event";
  const save = ({ kind, time, by, note }) => send(isEnding ? { by, note } : { kind, time, by, note });
  const title = isEnding ? "End event mode" : "Declare an event";
  const explanation = isEnding
    ? "The usual intervals apply again. Alerts stay open."
    : "Every point and inspection item is due now, and then at shorter intervals. The routes are notified.";
  const createField = (label, ...input) => createElement("label", {}, label, createElement(...input));
  const kinds = ["", "flood", "earthquake"].map((kind) => createElement("option", {}, kind));
  const timeAttributes = { name: "time", type: "datetime-local", required: true, value: formatNowForInput() };
  const form = createElement(
    "form",
    {},
    createElement("h2"),
    createElement("p.explain", {}, explanation),
    !isEnding && createField("Event", "select", { name: "kind", required: true }, kinds),
    !isEnding && createField(`When it began (${timezone})`, "input", timeAttributes),
    extraFields,
    createField("Your name", "input", { name: "by", required: true, maxlength: 100, autocomplete: "name", dir: "auto" }),
    createField("Note", "textarea", { name: "note", required: isEnding, rows: 2, maxlength: 2000, dir: "auto" }),
    createElement("p.error", { role: "alert" }),
    createElement("footer", {}, createElement("button", { type: "reset" }, "Cancel"), createElement("button.primary")),
  );
  return openForm("event-dialog", { user }, { title, save, refresh, form });
}

function createBanner(progress) {
  const createVerdict = (tone, title, text) =>
    createElement(`div.verdict.${tone}`, {}, createIcon(tone), createElement("h1", {}, title), createElement("p", {}, text));
  if (!progress)
    return createVerdict("unset", "Not in event mode", "Declare a flood or an earthquake to have everything checked.");
  const { event, checklist } = progress;
  const formatShare = (kind, verb) => {
    const rows = checklist.filter((row) => row.kind === kind);
    return rows.length > 0 && `${rows.filter((row) => row.status !== "outstanding").length} of ${rows.length} ${verb}`;
  };
  const parts = [
    event.ended != null && `Ended ${formatDateTime(event.ended)} by ${event.ended_by}`,
    formatShare("channel", "read"),
    formatShare("item", "inspected"),
    `declared by ${event.by}${event.note && `: ${event.note}`}`,
  ];
  return createVerdict(event.ended == null ? "watch" : "over", formatEventTitle(event), parts.filter(Boolean).join(" · "));
}

const createPanel = (title, ...children) =>
  createElement("section.panel", {}, createElement("div.title", {}, createElement("h2", {}, title)), children);
const createList = (items) => items.length > 0 && createElement("ul.event-list", {}, items);
const createItem = (badge, name, detail) => createElement("li", {}, badge, name, createElement("small", {}, detail));
const createCollapsedList = (label, items) =>
  items.length > 0 && createElement("details", {}, createElement("summary", {}, label), createList(items));
const createName = (name, { channels, schedule }) =>
  channels.some((channel) => channel.name === name)
    ? createChannelLink(name)
    : createElement("a", { href: schedule.some((entry) => entry.name === name) ? "#inspection" : "#" }, name);

function createChanges({ alerts, changes, uncompared }, site) {
  const alertItems = alerts.map(({ channel, level, summary }) =>
    createItem(createBadge(level === "watch" ? level : "alarm", level), createName(channel, site), summary),
  );
  const [changed, returned, unknown, unchanged] = Object.entries(VERDICT_TONES).map(([verdict, tone]) =>
    Object.entries(changes)
      .filter(([, change]) => change.verdict === verdict)
      .map(([name, change]) =>
        createItem(createBadge(tone, verdict), createChannelLink(name), describeChange(change, name, site)),
      ),
  );
  const items = [...alertItems, ...changed, ...returned, ...unknown];
  const remarks = [
    !items.length && (unchanged.length ? "Nothing among the points read so far." : "No point has been compared yet."),
    uncompared.length > 0 && `Still comparing ${formatCount(uncompared.length, "point")}.`,
  ].filter(Boolean);
  return createPanel(
    "What has changed",
    createList(items),
    remarks.length > 0 && createElement("p.remark", {}, remarks.join(" ")),
    createCollapsedList(`No change: ${formatCount(unchanged.length, "point")}`, unchanged),
  );
}

function describeChange({ why, before, after, change, usual, later_change: later, later_usual: laterUsual }, name, site) {
  const unit = ` ${site.channels.find((channel) => channel.name === name)?.unit ?? ""}`.trimEnd();
  const formatSize = (size, threshold) =>
    `${size > 0 ? "+" : ""}${formatNumber(size, 2 * threshold)}${unit} (usual ±${formatNumber(threshold, 2 * threshold)})`;
  return [
    `Read ${formatNumber(before, 2 * usual)} before and ${formatNumber(after, 2 * usual)}${unit} after`,
    usual != null && `change ${formatSize(change, usual)}`,
    laterUsual != null && later !== change && `lately ${formatSize(later, laterUsual)}`,
    why,
  ]
    .filter(Boolean)
    .join("; ");
}

function createChecklists({ checklist }, site) {
  const createItems = (...statuses) =>
    statuses
      .flatMap((status) => checklist.filter((row) => row.status === status))
      .map(({ name, kind, status, last_time: time }) => {
        const verb = kind === "item" ? "inspected" : "read";
        const label = { outstanding: `not ${verb}`, done: verb }[status] ?? `${status} again`;
        const detail = time == null ? `Never ${verb}` : `Last ${verb} ${formatAge(site.now - time)}`;
        return createItem(createBadge(STATUS_TONES[status], label), createName(name, site), detail);
      });
  const [open, done] = [createItems("outstanding", "overdue", "due"), createItems("done")];
  return createPanel(
    "Still outstanding",
    createList(open) || createElement("p.remark", {}, "Nothing."),
    createCollapsedList(`Read or inspected since: ${done.length}`, done),
  );
}

function createActions(progress, site) {
  const createButton = (request, label) => createElement("button", { type: "button", "data-request": request }, label);
  return createElement(
    "section.event-actions",
    {},
    createElement(
      "div.buttons",
      {},
      site.mayEnter && createButton("declare_event", site.event ? "Declare another event" : "Declare an event"),
      site.mayAct && site.event && createButton("end_event", "End event mode"),
    ),
    progress &&
      createElement("p.explain", {}, "For its report, run ", createElement("code", {}, "damsight report --last event"), "."),
  );
}
