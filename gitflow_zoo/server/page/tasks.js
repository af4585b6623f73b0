// The panel of a task: its output, questions, changes and transcripts.

import { renderChanges } from "./changes.js";
import {
  renderDimLabel, renderDimText, renderLogBlock, renderOmissionNotice, renderPanel, renderResource, renderStatusBadge,
  renderTextBlock,
} from "./components.js";
import { element } from "./dom.js";
import { joinFields } from "./formatting.js";

const getTaskResource = (view, route, taskId, version) =>
  view.loader.getResource(`${view.runPath}/${route}?${new URLSearchParams({ task: taskId })}`, version);

export const getTaskDetails = (view, taskId) => getTaskResource(view, "task", taskId, view.revision);

// Another machine may push a transcript only when its sync ends, which changes the run's status.
const getTranscriptVersion = (view, task) => `${task.transcript_count} ${task.status} ${view.run.status}`;

// Renders the output of the latest failed attempt. The ledger has only its end, and a transcript has the rest.
export function renderFailureOutput(view, task) {
  const storedOutput = task.is_output_cut && task.transcript_count > 0 &&
    getTaskResource(view, "output", task.id, getTranscriptVersion(view, task)).data?.text;
  return [
    task.is_output_cut && !storedOutput && renderDimText("Earlier output is not shown."),
    task.printed && renderLogBlock(storedOutput || task.printed),
  ];
}

export function renderScriptPanel(view, key, task) {
  const command = view.run.stages.find(({ id }) => id === task.stage)?.command;
  const summary = renderDimLabel("The stage's command");
  return command && renderPanel(view, { key: `script ${key}`, summary }, () => renderTextBlock(command));
}

function renderTranscript(view, taskId, { heading, text, cut: isCut }, index, transcripts) {
  const key = `transcript ${taskId} ${index} ${heading}`;
  return renderPanel(view, { key, summary: heading, isOpenByDefault: index === transcripts.length - 1 },
    () => [isCut && renderDimText("Its start is not shown. zoo transcript prints all of it."), renderTextBlock(text)]);
}

const renderTranscriptPanel = (view, task) =>
  renderPanel(view, { key: `transcripts ${task.id}`, summary: renderDimLabel("Transcripts") }, () =>
    renderResource(getTaskResource(view, "transcripts", task.id, getTranscriptVersion(view, task)), (data) => [
      renderOmissionNotice(data.left_out, "earlier transcript", "zoo transcript prints them."),
      data.transcripts.map((...entry) => renderTranscript(view, task.id, ...entry)),
    ]));

const renderAnsweredQuestion = ({ question, answer, by }) =>
  element("div", { key: "question", class: "note" },
    renderDimText("Question"),
    element("p", { class: "verbatim" }, question),
    element("p", { class: "answer" }, element("b", {}, `${by}:`), ` ${answer}`));

const renderDetails = (details) => [
  details.summary && element("p", { class: "verbatim" }, details.summary),
  details.questions.map(renderAnsweredQuestion),
  renderChanges(details),
];

export function renderTaskPanel(view, task) {
  const { round, cost, reason, reused_from: sourceRunId } = task;
  const caption = joinFields(
    sourceRunId && `reused from ${sourceRunId}`, round > 1 && `round ${round}`, cost, reason.split("\n")[0]);
  const summary = [
    element("b", { class: task.is_item && "item" }, task.id),
    renderDimLabel(caption),
    renderStatusBadge(task.status),
  ];
  return renderPanel(view, { key: `task ${task.id}`, summary }, () => [
    sourceRunId && element("a", { href: `#${sourceRunId}` }, `Open the run ${sourceRunId}`),
    reason && element("p", { key: "reason", class: "verbatim" }, reason),
    renderFailureOutput(view, task),
    renderResource(getTaskDetails(view, task.id), renderDetails),
    renderScriptPanel(view, `of task ${task.id}`, task),
    task.transcript_count > 0 && renderTranscriptPanel(view, task),
  ]);
}
