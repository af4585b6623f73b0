// Requests to the server, polling, and the notice that the connection is lost.

import { formatTime } from "./formatting.js";

const POLL_TIMEOUT_MS = 8000, BACKGROUND_POLL_INTERVAL_MS = 5000;
const connectionNotice = document.getElementById("connection");
let lastUpdateTime = Date.now();

// A response that explains why the request cannot succeed, unlike a network or proxy failure.
export class RefusedRequestError extends Error {}

export async function fetchText(path, signal, timeoutMs) {
  const response = await fetch(path, { signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]) });
  if (response.status >= 500) throw new Error(`The server responded with status ${response.status}.`);
  if (!response.ok) throw new RefusedRequestError(await response.text());
  return response.text();
}

function showConnectionState(error) {
  if (!error) lastUpdateTime = Date.now();
  const cause = error instanceof RefusedRequestError ? error.message : "The page may be out of date. Reconnecting…";
  const text = error ? `No update since ${formatTime(lastUpdateTime)}. ${cause}` : "";
  if (connectionNotice.textContent !== text) connectionNotice.textContent = text;
}

// Resolves after `intervalMs`, later in a background tab, and at once when the tab is shown or hidden.
function waitForNextPoll(intervalMs) {
  const signal = AbortSignal.timeout(document.hidden ? Math.max(intervalMs, BACKGROUND_POLL_INTERVAL_MS) : intervalMs);
  return new Promise((resolve) => {
    signal.onabort = resolve;
    document.addEventListener("visibilitychange", resolve, { signal });
  });
}

// Requests `getPath()` repeatedly until `signal` is aborted, also after failures, and passes each body to `onData`.
// Before the first success, `onError` gets each error.
export async function pollJson({ getPath, intervalMs, signal, onData, onError }) {
  for (let hasLoaded = false; !signal.aborted; await waitForNextPoll(intervalMs)) {
    const { data, error } = await fetchText(getPath(), signal, POLL_TIMEOUT_MS)
      .then((text) => ({ data: JSON.parse(text) }))
      .catch((error) => ({ error }));
    if (signal.aborted) return;
    showConnectionState(error instanceof RefusedRequestError && !hasLoaded ? null : error);
    if (!error) onData(data);
    else if (!hasLoaded) onError(error);
    hasLoaded ||= !error;
  }
}
