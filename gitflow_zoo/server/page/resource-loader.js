// Loads the JSON that open panels need, and loads it again when it may have changed.

import { fetchText, RefusedRequestError } from "./requests.js";

const REQUEST_TIMEOUT_MS = 20000, RETRY_DELAY_MS = 1000;

export class ResourceLoader {
  #resourcesByPath = new Map();
  #usedPaths = new Set();
  #signal;
  #onChange;

  constructor(signal, onChange) {
    this.#signal = signal;
    this.#onChange = onChange;
  }

  // Returns `{data, error, changedAt}` as last loaded from `path`, and starts a request if that was not for `version`.
  // `data` stays the same object while the response is unchanged.
  getResource(path, version) {
    if (!this.#resourcesByPath.has(path)) this.#resourcesByPath.set(path, { failureCount: 0 });
    const resource = this.#resourcesByPath.get(path);
    this.#usedPaths.add(path);
    if (resource.version !== version && !resource.isLoading) this.#loadResource(resource, path, version);
    return resource;
  }

  // Discards the resources that were not requested since the previous call, so a reopened panel shows no old content.
  discardUnusedResources() {
    for (const path of this.#resourcesByPath.keys()) if (!this.#usedPaths.has(path)) this.#resourcesByPath.delete(path);
    this.#usedPaths.clear();
  }

  async #loadResource(resource, path, version) {
    const startTime = performance.now();
    resource.isLoading = true;
    try {
      const text = await fetchText(path, this.#signal, REQUEST_TIMEOUT_MS * (1 + resource.failureCount));
      if (text !== resource.text) {
        Object.assign(resource, { data: JSON.parse(text), text, changedAt: resource.text && Date.now() });
      }
      Object.assign(resource, { version, error: null, failureCount: 0 });
    } catch (error) {
      if (error instanceof RefusedRequestError) Object.assign(resource, { version, data: null, text: null });
      else resource.failureCount += 1;
      resource.error = error;
    }
    this.#onChange();
    // A pause as long as the request keeps a large run that changes constantly from occupying the server.
    setTimeout(() => {
      resource.isLoading = false;
      this.#onChange();
    }, resource.error ? RETRY_DELAY_MS : performance.now() - startTime);
  }
}
