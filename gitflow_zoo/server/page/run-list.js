// The list of runs, grouped by what they need, with a filter.

import {
  renderDimLabel, renderDimText, renderLoadError, renderOmissionNotice, renderParams, renderStatusBadge,
} from "./components.js";
import { element, renderInto } from "./dom.js";
import { formatDateTime, formatStatus, getRunStatus, joinFields } from "./formatting.js";
import { pollJson } from "./requests.js";

const POLL_INTERVAL_MS = 2000, MAX_GROUP_RUN_COUNT = 100;
const GROUP_TITLES = {
  waiting: "Waiting for a person", running: "Running", unmerged: "Waiting for a merge", ended: "Ended",
};
let filterText = ""; // It outlives the view, so that it still applies after a visit to a run.

function getGroup({ status, is_stopped: isStopped, waiting_for: waits }) {
  if (isStopped || waits.some(({ kind }) => kind !== "delivery")) return "waiting";
  if (waits.length) return "unmerged";
  return ["completed", "failed", "cancelled"].includes(status) ? "ended" : "running";
}

function matchesFilter(run) {
  const params = Object.entries(run.params ?? {}).map(([name, value]) => `${name}=${value}`);
  const waits = run.waiting_for.flatMap(({ task, people }) => [task, ...people]);
  const status = getRunStatus(run);
  const text = [run.id, run.spec, status, formatStatus(status), run.waiting_text, ...params, ...waits].join("\n");
  return filterText.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));
}

function describeWaits({ waiting_text: text, waiting_for: [firstWait] }) {
  const isOpenToAnyone = ["review", "submission"].includes(firstWait?.kind) && !firstWait.people.length;
  return joinFields(text, isOpenToAnyone && "anyone who may push decides");
}

const renderRunRow = (run) =>
  element("a", { key: run.id, class: "run", href: `#${run.id}` },
    element("b", {}, run.id),
    renderStatusBadge(getRunStatus(run)),
    renderDimLabel(joinFields(run.spec, run.cost)),
    element("time", { datetime: run.updated }, formatDateTime(run.updated)),
    run.waiting_text && element("span", { key: "waits", class: "waits" }, describeWaits(run)),
    element("span", { key: "params", class: "params" }, renderParams(run.params ?? {})));

// All rows are siblings, so that one keeps the focus when it moves to another group.
function renderGroups(runs) {
  const runsByGroup = Object.groupBy(runs, getGroup);
  return Object.entries(GROUP_TITLES).map(([group, title]) => runsByGroup[group] && [
    element("h2", { key: group }, `${title} (${runsByGroup[group].length})`),
    runsByGroup[group].slice(0, MAX_GROUP_RUN_COUNT).map(renderRunRow),
    renderOmissionNotice(runsByGroup[group].length - MAX_GROUP_RUN_COUNT, "older run", "Use the filter to find one."),
  ]);
}

// Renders the run list into `container`, and keeps it up to date until `signal` is aborted.
export function showRunList(container, signal) {
  function renderList(runs) {
    const matchingRuns = runs.filter(matchesFilter);
    const oninput = ({ target }) => {
      filterText = target.value;
      renderList(runs);
    };
    const label = "Filter by run, status, person or param";
    renderInto(container,
      element("div", { id: "heading" },
        element("h1", {}, "Runs"),
        element("input", { type: "search", placeholder: label, "aria-label": label, value: filterText, oninput })),
      element("section", { key: "runs", id: "runs" },
        renderGroups(matchingRuns),
        !matchingRuns.length &&
          renderDimText(runs.length ? "No run matches the filter." : "No runs yet. Start one with zoo run SPEC.")));
  }
  const onError = (error) => renderInto(container, renderLoadError(error));
  return pollJson({ getPath: () => "runs", intervalMs: POLL_INTERVAL_MS, signal, onData: renderList, onError });
}
