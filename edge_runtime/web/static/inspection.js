// The inspection checklist. Its draft, photos included, survives a reload, and a saved one goes through the queue.

import { getJson, postJson } from "./api.js";
import { createBadge, createElement, updateChildren } from "./dom.js";
import { formatCount, formatDateTime, getNow } from "./format.js";
import { prefillName, runWhileBusy } from "./forms.js";
import { enqueueForm, registerSender } from "./queue.js";
import { callStore } from "./storage.js";
import { createLevelBadge, createPhotoList, formatLastTime } from "./surveillance.js";

const LEVELS = ["normal", "watch", "alarm", "emergency"];
const MAX_PHOTOS = 6; // as `MAX_PHOTOS_PER_ITEM`
const MAX_SIDE_PIXELS = 1600;
const MAX_UPLOAD_BYTES = 450_000;
const THUMBNAIL_PIXELS = 144;

// The results that the gateway refuses stay in the queue, with their notes.
registerSender("inspect", async (body) => {
  const { message, refused = [] } = await postJson("inspect", body);
  const results = body.results.filter(({ item }) => refused.includes(item));
  return { message, remainder: results.length ? { body: { ...body, results }, error: message } : undefined };
});

export function createInspectionView() {
  const nameInput = createElement("input", { name: "by", required: true, maxlength: 100, autocomplete: "name", dir: "auto" });
  const [list, error] = [createElement("ol"), createElement("p.error", { role: "alert" })];
  const saveButton = createElement("button.primary", {}, "Save");
  const nameLabel = createElement("div.pair", {}, createElement("label", {}, "Your name", nameInput));
  const footer = createElement("footer", {}, error, saveButton);
  const form = createElement(
    "form.panel",
    {},
    createElement("div.title", {}, createElement("h1", {}, "An inspection")),
    nameLabel,
    createElement("p.explain", {}, "Mark each item that you looked at. Any level but normal raises an alert."),
    list,
    footer,
  );
  const rows = new Map(); // by item
  let site, draftPromise, draft; // `draft` maps an item to { level, note, time, photos: [Blob] }
  const showError = ({ message }) => (error.textContent = message);
  const saveDraft = () => callStore("drafts", "put", draft, site.name).catch(showError);

  async function submitDraft() {
    const entries = [...draft].filter(([, { level, note, photos }]) => level || note.trim() || photos.length);
    const [unratedItem] = entries.find(([, { level }]) => !level) ?? [];
    if (unratedItem) throw new Error(`Choose a level for ${unratedItem}.`);
    if (!entries.length) throw new Error("Mark at least one item.");
    const by = nameInput.value;
    const results = entries.map(([item, { level, note, time }]) => ({ item, level, note, time }));
    const photoRequests = entries.flatMap(([item, { time, photos }]) =>
      photos.map(async (photo) => ({ path: "photo", body: { by, item, time, content: await encodeBase64(photo) } })),
    );
    const label = `Inspection of ${formatCount(results.length, "item")} at ${formatDateTime(getNow())}`;
    // Two forms, so that the banner tells whether it is only the photos that are still on their way.
    const photos = await Promise.all(photoRequests);
    await enqueueForm(label, [{ path: "inspect", body: { by, results } }]);
    if (photos.length) await enqueueForm(`${formatCount(photos.length, "photo")} of that inspection`, photos);
    localStorage.setItem("name", by);
    draft.clear();
    await saveDraft();
    location.hash = "";
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    runWhileBusy(saveButton, () => submitDraft().catch(showError));
  };
  form.oninput = () => (error.textContent = "");

  return {
    element: createElement("div.round.inspection", {}, form),
    async update(latestSite) {
      site = latestSite;
      draft = await (draftPromise ??= callStore("drafts", "get", site.name).then((saved) => saved ?? new Map()));
      if (!rows.size) prefillName(nameInput, site);
      nameLabel.hidden = footer.hidden = !site.mayEnter;
      for (const entry of site.schedule.filter(({ kind }) => kind === "item")) {
        if (!draft.has(entry.name)) draft.set(entry.name, { level: "", note: "", photos: [] });
        if (!rows.has(entry.name)) {
          rows.set(entry.name, createItemRow(entry, draft.get(entry.name), saveDraft, showError));
          list.append(rows.get(entry.name).element);
        }
        rows.get(entry.name).update(entry, site);
      }
    },
  };
}

// Returns the row of one item. It edits `result` in place, and calls `onChange` afterwards.
function createItemRow({ name, description }, result, onChange, onError) {
  const [status, thumbnails, history] = [createElement("p.tags"), createElement("div.photos"), createElement("div.history")];
  const buttons = LEVELS.map((level) => createElement(`button.${level}`, { type: "button", value: level }, level));
  const note = createElement("textarea", { rows: 2, maxlength: 2000, dir: "auto", "aria-label": `Note on ${name}` });
  const fileInput = createElement("input", { type: "file", accept: "image/*", multiple: true, hidden: true });
  const photoButton = createElement("button", { type: "button" }, "Add a photo");
  const choice = createElement("div.choice", { role: "group", "aria-label": name }, buttons);
  const extras = createElement("div.extras", {}, note, thumbnails, photoButton, fileInput);
  const details = createElement("details", {}, createElement("summary", {}, "Earlier inspections"), history);

  function renderResult() {
    for (const button of buttons) button.ariaPressed = button.value === result.level;
    extras.hidden = !(result.level || result.note || result.photos.length);
    note.required = !["", "normal"].includes(result.level);
    note.placeholder = note.required ? "What did you find?" : "Note";
    photoButton.disabled = result.photos.length >= MAX_PHOTOS;
  }
  function appendThumbnail(photo) {
    const button = createElement("button", { type: "button", "aria-label": "Remove this photo" }, "✕");
    button.onclick = () => {
      result.photos = result.photos.filter((other) => other !== photo);
      button.remove();
      commitChange();
    };
    thumbnails.append(button);
    drawPhoto(photo, THUMBNAIL_PIXELS).then((canvas) => button.prepend(canvas), onError);
  }
  const commitChange = () => (renderResult(), onChange());
  choice.onclick = ({ target: { value } }) => {
    if (value) Object.assign(result, { level: value === result.level ? "" : value, time: getNow() });
    commitChange();
  };
  note.oninput = () => ((result.note = note.value), onChange());
  photoButton.onclick = () => fileInput.click();
  fileInput.onchange = async () => {
    for (const file of [...fileInput.files]) {
      try {
        const photo = await shrinkPhoto(file);
        if (result.photos.length >= MAX_PHOTOS) throw new Error(`an item may have ${MAX_PHOTOS} photos`);
        result.photos.push(photo);
        appendThumbnail(photo);
      } catch ({ message }) {
        onError({ message: `${file.name} was not added: ${message}` });
      }
    }
    fileInput.value = "";
    commitChange();
  };
  details.ontoggle = async () => {
    if (!details.open) return;
    const entries = await getJson("inspections", { item: name }).catch((error) => error);
    updateChildren(history, entries.message ?? (entries.length ? entries.map(createHistoryEntry) : "None yet."));
  };
  note.value = result.note;
  result.photos.forEach(appendThumbnail);
  renderResult();

  return {
    element: createElement("li", {}, status, description && createElement("p", {}, description), choice, extras, details),
    update(entry, { alerts, now, mayEnter }) {
      const finding = alerts.find(({ check, channel, active }) => check === "inspection" && channel === name && active);
      choice.hidden = !mayEnter;
      updateChildren(
        status,
        createElement("b", {}, name),
        entry.status !== "current" && createBadge(entry.status === "overdue" ? "watch" : "waiting", entry.status),
        createElement("small", {}, `inspected: ${formatLastTime(entry, now)}`),
        finding && createElement("span.doubt", {}, `Open finding: ${finding.details.Why}. Normal ends it.`),
      );
    },
  };
}

const createHistoryEntry = ({ event, level, time, by, note, photos }) =>
  createElement(
    "div",
    {},
    createElement(
      "p.tags",
      {},
      event === "inspected" ? createLevelBadge(level) : createBadge("over", event),
      createElement("small", {}, `${formatDateTime(time)}, `, createElement("bdi", {}, by)),
    ),
    note && createElement("p", { dir: "auto" }, note),
    createPhotoList(photos),
  );

// Resolves to a canvas with the image `blob`, upright and no larger than `maxSide`.
async function drawPhoto(blob, maxSide) {
  const bitmap = await createImageBitmap(blob).catch(() => {
    throw new Error("it is no image that this browser can read");
  });
  const scale = Math.min(1, maxSide / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = createElement("canvas", { width, height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas;
}

// A camera's file has megabytes, so it is reduced before it crosses a slow link. The gateway encodes it again.
async function shrinkPhoto(file, maxSide = MAX_SIDE_PIXELS) {
  const canvas = await drawPhoto(file, maxSide);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.8));
  return blob.size > MAX_UPLOAD_BYTES ? shrinkPhoto(blob, 0.75 * maxSide) : blob;
}

const encodeBase64 = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1]);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
