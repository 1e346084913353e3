// The client of the gateway's JSON API. Paths are relative, so that the page also works under a prefix.

import { clearPage, hasSessionEnded } from "./session.js";

const GET_TIMEOUT_MS = 10_000;
const POST_TIMEOUT_MS = 45_000; // the gateway may take 30 seconds to parse a sheet
const PROXY_STATUSES = [502, 503, 504]; // a reverse proxy cannot reach the server

export class ConnectionError extends Error {}

export const toSentence = (text) =>
  text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[.?]?$/, (end) => end || ".");

// Once the login is refused, the page is cleared and no request settles, so that no view draws its data again.
async function fetchJson(path, timeoutMs, options = {}) {
  const throwConnectionError = () => {
    throw new ConnectionError("No contact with the gateway.");
  };
  const headers = { "X-Requested-With": "fetch", ...options.headers };
  const response =
    !hasSessionEnded &&
    (await fetch(path, { signal: AbortSignal.timeout(timeoutMs), ...options, headers }).catch(throwConnectionError));
  if (response.status === 401) clearPage("Your login is no longer accepted.");
  if (response.status === 403 && !options.method) clearPage(await response.text(), path);
  if (hasSessionEnded) return new Promise(() => {});
  if (PROXY_STATUSES.includes(response.status)) throwConnectionError();
  if (!response.ok) throw new Error(toSentence(await response.text()));
  return response.json().catch(throwConnectionError);
}

export const getJson = (path, query = {}) => fetchJson(`api/${path}?${new URLSearchParams(query)}`, GET_TIMEOUT_MS);

export const postJson = (path, body, timeoutMs = POST_TIMEOUT_MS) =>
  fetchJson(`api/${path}`, timeoutMs, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
