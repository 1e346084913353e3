// The login: what its role permits, logging out, and clearing the page when the login is refused.

import { deleteOfflineCopies, reloadFromServer } from "./offline.js";

const ROLES = ["viewer", "reader", "engineer"];
const UNLOCK_POLL_MS = 10_000;
const logOutChannel = new BroadcastChannel("log-out"); // reaches the other tabs
logOutChannel.onmessage = () => clearPage("You are logged out.");

export let hasSessionEnded = false;

export const hasRole = (role, requiredRole) => ROLES.indexOf(role) >= ROLES.indexOf(requiredRole);

// Replaces the page's data with `message`. A page that is only locked reloads once `probeUrl` answers again.
export function clearPage(message, probeUrl) {
  if (hasSessionEnded) return;
  hasSessionEnded = true;
  deleteOfflineCopies();
  const [main, paragraph, link] = ["main", "p", "a"].map((tag) => document.createElement(tag));
  paragraph.role = "alert";
  paragraph.textContent = message;
  Object.assign(link, { href: location.pathname, textContent: probeUrl ? "Try again" : "Log in again" });
  link.onclick = (event) => (event.preventDefault(), reloadFromServer()); // a cached page would not prompt for a login
  main.append(paragraph, link);
  document.title = "State unknown · damsight";
  document.body.replaceChildren(main);
  if (probeUrl)
    setInterval(async () => (await fetch(probeUrl).catch(() => null))?.ok && location.reload(), UNLOCK_POLL_MS);
}

// A browser discards a cached password only after a 401. This cookie makes the server send one.
export async function logOut() {
  localStorage.removeItem("name");
  logOutChannel.postMessage("");
  clearPage("You are logged out.");
  document.cookie = "damsight-log-out=1; path=/; SameSite=Strict";
  await deleteOfflineCopies();
  reloadFromServer();
}
