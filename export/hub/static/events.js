// The dialog that declares or ends an event at many sites.

import { postJson } from "../static/api.js";
import { createElement } from "../static/dom.js";
import { openEventForm } from "../static/event.js";
import { formatCount } from "../static/format.js";

const SITES_PER_REQUEST = 50; // so that a request ends well within its timeout

// `sites` are the rows to choose from, and `request` is "declare_event" or "end_event".
export function openFleetEventForm(request, sites, fleet, refresh) {
  async function send(fields) {
    const boxes = [...choices.querySelectorAll(":checked")];
    if (!boxes.length) throw new Error("Choose at least one site.");
    const errors = [];
    for (let start = 0; start < boxes.length; start += SITES_PER_REQUEST) {
      const batch = boxes.slice(start, start + SITES_PER_REQUEST);
      const { failures } = await postJson(request, { fields, sites: batch.map((box) => box.value) });
      for (const box of batch) box.checked = Object.hasOwn(failures, box.value);
      errors.push(...Object.entries(failures).map(([site, reason]) => `${site}: ${reason}.`));
    }
    if (errors.length) throw new Error(`Not sent to the sites that are still ticked. ${errors.join(" ")}`);
    return { message: `Sent to ${formatCount(boxes.length, "site")}. A row shows its order until it is carried out.` };
  }
  const createChoice = ({ site, takes_orders_from: keys }) => {
    const disabled = !keys.includes(fleet.hub.key);
    const box = createElement("input", { type: "checkbox", value: site, disabled });
    return createElement("label.check", {}, box, site, disabled && createElement("small", {}, "takes no orders from this hub"));
  };
  const choices = createElement("div.site-choice", {}, sites.map(createChoice));
  const selectAll = createElement("input", { type: "checkbox" });
  selectAll.onchange = () => choices.querySelectorAll(":enabled").forEach((box) => (box.checked = selectAll.checked));
  openEventForm(request, fleet, send, refresh, [createElement("label.check", {}, selectAll, "All of these sites"), choices]);
}
