// What the run waits for: gates, questions, failures and its delivery, each with the commands that address it.

import { renderChanges, renderDiff } from "./changes.js";
import { renderCommand } from "./command.js";
import { renderDimText, renderExternalLink, renderPanel, renderResource, renderWarning } from "./components.js";
import { element } from "./dom.js";
import { getTaskDetails, renderFailureOutput, renderScriptPanel } from "./tasks.js";

function renderReview(view, { gate, branch, round, has_new_commits: hasNewCommits }, isOpenByDefault) {
  const summary = element("b", {}, round > 1 ? "Notes and changes" : "Changes");
  const fullDiffPanel = { key: `full diff ${gate}`, summary: element("b", {}, "All changes that an approval merges") };
  const renderDetails = (details) => [
    renderChanges(details),
    details.full_diff && [
      renderDimText("This diff starts at the last reviewed version."),
      renderPanel(view, fullDiffPanel, () => renderDiff(details.full_diff)),
    ],
  ];
  return [
    hasNewCommits && renderWarning(`Someone has committed to ${branch}. The changes and artifacts below include that.`),
    renderPanel(view, { key: `review ${gate} ${round}`, summary, isOpenByDefault },
      () => renderResource(getTaskDetails(view, gate), renderDetails)),
  ];
}

const renderBlocker = (view, { headline, details, url, log_url: logUrl, commands, task, review }, isFirstReview) =>
  element("div", { key: review?.gate ?? task?.id ?? headline, class: "stop" },
    element("h3", {}, headline),
    details.length > 0 && renderDimText(details.join("\n").trim()),
    task && [renderFailureOutput(view, task), renderScriptPanel(view, `of failure ${task.id}`, task)],
    review && renderReview(view, review, isFirstReview),
    renderExternalLink(url, "Open the pull request"),
    renderExternalLink(logUrl, "Open the job's log"),
    commands.map(renderCommand));

export function renderBlockers(view) {
  const { gates, stops: blockers } = view.run, firstReview = blockers.find(({ review }) => review);
  // Only the first few gates have a blocker entry. The rest get a plain link.
  const remainingGates = gates.filter(({ url }) => url && !blockers.some((blocker) => blocker.url === url));
  return [
    ...blockers.map((blocker) => renderBlocker(view, blocker, blocker === firstReview)),
    ...remainingGates.map(({ id, url }) => renderExternalLink(url, id)),
  ];
}
