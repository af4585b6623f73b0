// The table of `zoo stats`.

import { renderDimText, renderLoadError } from "./components.js";
import { element, renderInto } from "./dom.js";
import { pollJson } from "./requests.js";

const POLL_INTERVAL_MS = 5000;
const PERIOD_LABELS = { "": "All runs", "30d": "Started in the last 30 days", "7d": "Started in the last 7 days" };

// The first cell is indented by two spaces for each level below the spec.
const renderRow = ([name, ...cells]) =>
  element("tr", { "data-depth": name.search(/\S/) / 2 },
    element("th", { scope: "row" }, name.trimStart()), cells.map((cell) => element("td", {}, cell)));

const renderTable = ({ header, rows }) =>
  element("table", {},
    element("thead", {}, element("tr", {}, header.map((title) => element("th", { scope: "col" }, title)))),
    element("tbody", {}, rows.map(renderRow)));

// Renders the statistics of the period `since` into `container`, and keeps them up to date until `signal` is aborted.
export function showStatistics(container, signal, since = "") {
  const periodController = new AbortController();
  function onchange({ target }) {
    periodController.abort();
    showStatistics(container, signal, target.value);
  }
  const renderStatistics = (table) =>
    renderInto(container,
      element("div", { id: "heading" },
        element("h1", {}, "Statistics"),
        element("select", { "aria-label": "Period", onchange },
          Object.entries(PERIOD_LABELS).map(([value, label]) =>
            element("option", { value, selected: value === since }, label)))),
      element("section", { key: "statistics", id: "statistics", tabindex: 0 },
        table.rows.length ? renderTable(table) : renderDimText("No run to count.")));
  document.title = "Statistics · zoo";
  return pollJson({
    getPath: () => `stats?${new URLSearchParams({ since })}`,
    intervalMs: POLL_INTERVAL_MS,
    signal: AbortSignal.any([signal, periodController.signal]),
    onData: renderStatistics,
    onError: (error) => renderInto(container, renderLoadError(error)),
  });
}
