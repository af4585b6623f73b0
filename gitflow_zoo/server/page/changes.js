// What a task or gate did since its last review: the notes with their answers, and the diff.

import { renderDimText, renderOmissionNotice, renderPathList, renderTextBlock } from "./components.js";
import { element, memoizeRender } from "./dom.js";
import { joinFields } from "./formatting.js";
import { markInvisibleCharacters } from "./invisible-characters.js";

const CLASSES_BY_PREFIX = { "+": "added", "-": "removed", "@": "hunk", "#": "notice" };

function renderDiffLines(diff) {
  let isInHeader = false;
  return diff.replace(/\n$/, "").split("\n").map((line) => {
    isInHeader = line.startsWith("diff --git ") || (isInHeader && !line.startsWith("@@"));
    if (isInHeader && /^(index |--- |\+\+\+ )/.test(line)) return false;
    const className = CLASSES_BY_PREFIX[line[0]] ?? (isInHeader && "header");
    return element("span", { class: className }, markInvisibleCharacters(`${line}\n`));
  });
}

export const renderDiff = memoizeRender(({ diff, truncated }) => [
  diff ? renderTextBlock(renderDiffLines(diff), { class: "diff" }) : renderDimText("No file has changed."),
  renderPathList("The diff is truncated. zoo diff prints the remaining changes, which are in these files:", truncated),
]);

const renderAnswer = ({ task, outcome, text }) =>
  element("p", { class: "answer", "data-outcome": outcome }, element("b", {}, `${task}: ${outcome}.`), ` ${text}`);

function renderNote(note) {
  const { text, by, location, quote, round, answers, is_loop_feedback: isLoopFeedback } = note;
  return element("div", { class: "note" },
    renderDimText(joinFields(`${isLoopFeedback ? "Loop feedback" : "Note"} on round ${round}`, by, location)),
    quote && element("q", {}, quote),
    element("p", { class: "verbatim" }, text),
    answers.length || isLoopFeedback ? answers.map(renderAnswer) : renderDimText("Not answered yet."),
    renderOmissionNotice(note.answers_left_out, "more answer"));
}

export const renderChanges = memoizeRender((details) =>
  element("div", { key: "changes" },
    details.notes.map(renderNote),
    renderOmissionNotice(details.notes_left_out, "earlier note", "zoo log lists them."),
    renderDiff(details)));
