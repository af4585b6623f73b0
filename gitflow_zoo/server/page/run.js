// The view of one run: its graph, blockers, live output, artifacts, tasks and events.

import { renderArtifactPanel } from "./artifacts.js";
import { renderBlockers } from "./blockers.js";
import {
  renderCard, renderDimText, renderExternalLink, renderLoadError, renderOmissionNotice, renderParams, renderStatusBadge,
  renderWarning,
} from "./components.js";
import { element, memoizeRender, renderInto } from "./dom.js";
import { formatDateTime, formatStatus, formatTime, getRunStatus, joinFields } from "./formatting.js";
import { renderGraph } from "./graph.js";
import { LiveOutput } from "./live-output.js";
import { pollJson } from "./requests.js";
import { ResourceLoader } from "./resource-loader.js";
import { renderTaskPanel } from "./tasks.js";

const POLL_INTERVAL_MS = 400;
const GRAPH_INSET_PX = 66; // The horizontal padding and borders of `main` and of a card.

const renderHeading = (run) =>
  element("div", { key: "heading", id: "heading" },
    element("h1", {}, run.name),
    renderStatusBadge(getRunStatus(run)),
    renderDimText(joinFields(run.id, run.cost),
      run.issue_url && " · ", renderExternalLink(run.issue_url, "Tracking issue")),
    run.delivery && element("p", { id: "delivery", class: "dim", "data-status": run.delivery.state },
      "Delivery: ", element("b", {}, run.delivery.state), ` · ${run.delivery.branch}`),
    element("p", { key: "params", id: "params" }, renderParams(run.params)),
    run.has_fetch_failed &&
      renderWarning("The newest commits could not be read, so the run is shown as last fetched."));

const renderEvent = ({ seq, time, headline, text }) =>
  element("li", { key: seq, "data-seq": seq },
    element("time", { datetime: time, title: `${seq} · ${formatDateTime(time)}` }, formatTime(time)),
    element("span", {}, headline, text && element("q", {}, text)));

const renderEventCard = memoizeRender(({ events, seq }) =>
  renderCard("log", "Events",
    element("ol", { id: "events", tabindex: 0 }, events.toReversed().map(renderEvent)),
    renderOmissionNotice(seq - events.length, "earlier event", "zoo log lists them.")));

const renderPost = ({ text, url }) => element("p", {}, renderExternalLink(url, text) || text);

function renderRun(view, graphWidth) {
  const { run } = view, blockers = renderBlockers(view), logs = view.liveOutput.renderLogs();
  return [
    renderHeading(run),
    renderCard("graph", "Stages",
      renderGraph(run.stages, graphWidth), renderOmissionNotice(run.stages_left_out, "more stage")),
    element("div", { class: "columns" },
      element("div", {},
        blockers.length > 0 && renderCard("stops", "What next", blockers),
        (logs || getRunStatus(run) === "running") && renderCard("outputs", "Live",
          logs || renderDimText("The text of tasks that run on the server's machine appears here.")),
        run.artifacts.length > 0 &&
          renderCard("artifacts", "Artifacts", run.artifacts.map((artifact) => renderArtifactPanel(view, artifact))),
        run.posts.length > 0 && renderCard("posts", "Posts", run.posts.map(renderPost)),
        renderCard("tasks", "Tasks",
          run.tasks.map((task) => renderTaskPanel(view, task)),
          renderOmissionNotice(run.tasks_left_out, "more task", "zoo status --all lists them."))),
      renderEventCard(run)),
  ];
}

// Renders the run `runId` into `container`, and keeps it up to date until `signal` is aborted.
export function showRun(container, runId, signal) {
  let cursor = 0, isRenderScheduled = false;
  const view = {
    runPath: `runs/${encodeURIComponent(runId)}`,
    run: null,
    revision: "",
    panelStates: new Map(),
    liveOutput: new LiveOutput(),
    loader: new ResourceLoader(signal, scheduleRender),
    scheduleRender,
  };

  function scheduleRender() {
    if (isRenderScheduled) return;
    isRenderScheduled = true;
    queueMicrotask(() => {
      isRenderScheduled = false;
      if (signal.aborted || !view.run) return;
      document.title = joinFields(runId, formatStatus(getRunStatus(view.run)), "zoo");
      renderInto(container, renderRun(view, container.clientWidth - GRAPH_INSET_PX));
      view.loader.discardUnusedResources();
    });
  }

  function applyUpdate({ run, revision, output, cursor: newCursor }) {
    Object.assign(view, { run: run ?? view.run, revision });
    cursor = newCursor;
    for (const chunk of output) view.liveOutput.appendChunk(chunk);
    if (run || output.length) scheduleRender();
  }

  addEventListener("resize", scheduleRender, { signal });
  return pollJson({
    getPath: () => `${view.runPath}/updates?${new URLSearchParams({ revision: view.revision, cursor })}`,
    intervalMs: POLL_INTERVAL_MS,
    signal,
    onData: applyUpdate,
    onError: (error) => renderInto(container, renderLoadError(error)),
  });
}
