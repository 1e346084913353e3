// What the page needs to open without contact: its own files, and the last overview. See also web/assets.py.

import { callStore } from "./storage.js";

const SAVE_INTERVAL_MS = 60_000;
const PAGE_URL = new URL(".", location).href;
const ASSETS_URL = new URL(".", import.meta.url).href;
let savedAt = -Infinity,
  installation;

// Resolves to { overview, receivedAt } as last saved, or to undefined. `receivedAt` is by this device's clock.
export const loadOfflineCopy = () => callStore("overviews", "get", PAGE_URL).catch(reportError);

// Call this with each overview from the server. Reloads the page if the server has another version of it.
export function updateOfflineCopy(overview) {
  if (!ASSETS_URL.endsWith(`/${overview.page_version}/`)) {
    if (!document.querySelector("dialog[open]")) reloadFromServer();
    return;
  }
  if (isSecureContext) installation ??= installServiceWorker().catch(() => {}); // the HTTP cache remains
  if (performance.now() - savedAt < SAVE_INTERVAL_MS) return;
  savedAt = performance.now();
  callStore("overviews", "put", { overview, receivedAt: Date.now() }, PAGE_URL).catch(reportError);
}

async function installServiceWorker() {
  const urls = performance.getEntriesByType("resource").map(({ name }) => name);
  const cache = await caches.open(PAGE_URL);
  if (!(await cache.match(import.meta.url)))
    await cache.addAll([...new Set([PAGE_URL, ...urls.filter((url) => url.startsWith(ASSETS_URL))])]);
  await navigator.serviceWorker.register("service-worker.js");
}

// Removes the saved overviews of all sites of this server. Drafts and unsent forms stay.
export const deleteOfflineCopies = () => callStore("overviews", "clear").catch(reportError);

// Reloads the page past the service worker. A reload also revalidates the HTML in the HTTP cache.
export async function reloadFromServer() {
  await installation;
  const registration = await navigator.serviceWorker?.getRegistration();
  if (registration) await Promise.all([registration.unregister(), caches.delete(registration.scope)]);
  location.reload();
}
