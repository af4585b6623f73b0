// The small elements that several views share.

import { element } from "./dom.js";
import { formatCount, formatStatus, formatTime } from "./formatting.js";
import { markInvisibleCharacters } from "./invisible-characters.js";
import { RefusedRequestError } from "./requests.js";

export const renderCard = (id, title, ...children) =>
  element("section", { key: id }, element("h2", {}, title), element("div", { id }, children));

export const renderDimText = (...children) => element("p", { key: "dim", class: "dim" }, children);

export const renderDimLabel = (text) => element("span", { class: "dim" }, text);

export const renderWarning = (text) => element("p", { key: "warning", class: "warning" }, text);

export const renderOmissionNotice = (count, noun, hint = "") =>
  count > 0 &&
  element("p", { key: "omission", class: "dim omission" }, `${formatCount(count, noun)} not shown. ${hint}`);

export const renderStatusBadge = (status) =>
  element("span", { key: "badge", class: "badge", "data-status": status }, formatStatus(status));

// Returns false unless `url` is HTTP(S). URLs come from the ledger, which anyone with push access can write.
export const renderExternalLink = (url, ...children) =>
  /^https?:\/\//i.test(url ?? "") &&
  element("a", { key: url, class: "external", href: url, title: url, rel: "noreferrer" }, children);

// The `tabindex` lets a keyboard scroll it.
export const renderTextBlock = (children, attributes = {}) => element("pre", { tabindex: 0, ...attributes }, children);

export const renderLogBlock = (children) => renderTextBlock(children, { key: "log", "data-follows-end": true });

// Renders `warning` above a list of paths, or nothing if the list is empty.
export const renderPathList = (warning, { paths, left_out: omittedCount }) =>
  paths.length > 0 && [
    renderWarning(warning),
    renderTextBlock(markInvisibleCharacters(paths.join("\n")), { key: "paths", class: "paths" }),
    renderOmissionNotice(omittedCount, "more path"),
  ];

export const renderParams = (params) =>
  Object.entries(params).map(([name, value]) =>
    element("span", { class: "param" }, element("b", {}, name), ` ${value}`));

export const renderLoadError = (error) =>
  element("section", {}, error instanceof RefusedRequestError ? error.message : "Waiting for the server…");

// Renders a collapsible panel, whose state `view` keeps under `key`. `renderContent` is called only while it is open.
export function renderPanel(view, { key, summary, isOpenByDefault = false }, renderContent) {
  const isOpen = view.panelStates.get(key) ?? isOpenByDefault;
  const ontoggle = ({ target }) => {
    view.panelStates.set(key, target.open);
    view.scheduleRender();
  };
  return element("details", { key, "data-panel": key, open: isOpen, ontoggle },
    element("summary", {}, summary), isOpen && element("div", {}, renderContent()));
}

// Renders the state of a `ResourceLoader` resource, and its data with `renderData`.
export const renderResource = ({ data, error, changedAt }, renderData) => [
  error instanceof RefusedRequestError
    ? renderDimText(error.message)
    : error && renderWarning(data ? "This may be out of date. Retrying…" : "This could not be loaded. Retrying…"),
  !data && !error && renderDimText("Loading…"),
  data && changedAt &&
    element("p", { key: "changed", class: "changed" }, `Changed at ${formatTime(changedAt)}, while it was open.`),
  data && renderData(data),
];
