// The text that tasks print while they work, with a marker for each gap and each new attempt.

import { renderDimText, renderLogBlock } from "./components.js";
import { element } from "./dom.js";
import { formatCount } from "./formatting.js";

const MAX_TASK_COUNT = 12, MAX_BLOCK_COUNT = 50, BLOCK_LENGTH = 2000;
const COLOR_CODE_PATTERN = /\x1b\[[0-9;]*m/g;
// The start of a line, up to the last carriage return that other text follows.
const OVERWRITTEN_TEXT_PATTERN = /(?<=^|\n)[^\n]*\r(?=[^\r\n])/g;

// The output of one task, as blocks. Old blocks are removed whole, so that the remaining text stays in position.
class TaskLog {
  #blocks = [];
  #blockCount = 0;
  #lastChunk = null;
  #endOffset = 0;
  updateIndex = 0;

  appendChunk(chunk) {
    if (this.#lastChunk && chunk.attempt !== this.#lastChunk.attempt) {
      const isNewRound = chunk.round !== this.#lastChunk.round;
      this.#appendBlock({ marker: isNewRound ? `Round ${chunk.round}` : "New attempt" });
      this.#endOffset = 0;
    }
    if (chunk.offset > this.#endOffset) {
      this.#appendBlock({ marker: `${formatCount(chunk.offset - this.#endOffset, "character")} missed` });
    }
    this.#appendText(chunk.text);
    this.#lastChunk = chunk;
    this.#endOffset = chunk.offset + [...chunk.text].length; // The server counts code points.
  }

  #appendText(text) {
    if (this.#blocks.at(-1)?.text === undefined) this.#appendBlock({ text: "" });
    const lastBlock = this.#blocks.at(-1);
    if (lastBlock.text.length >= BLOCK_LENGTH) {
      // An unfinished line moves to the new block, so that a carriage return can still overwrite it.
      const splitIndex = lastBlock.text.lastIndexOf("\n") + 1 || lastBlock.text.length;
      this.#appendBlock({ text: lastBlock.text.slice(splitIndex) });
      lastBlock.text = lastBlock.text.slice(0, splitIndex);
    }
    const block = this.#blocks.at(-1);
    block.text = (block.text + text).replace(OVERWRITTEN_TEXT_PATTERN, "");
  }

  #appendBlock(block) {
    this.#blocks.push({ key: this.#blockCount++, ...block });
    if (this.#blocks.length > MAX_BLOCK_COUNT) this.#blocks.shift();
  }

  renderBlocks() {
    const omission = this.#blockCount > MAX_BLOCK_COUNT ? [{ key: "cut", marker: "Earlier output not shown" }] : [];
    return renderLogBlock([...omission, ...this.#blocks].map(({ key, marker, text }) =>
      element("span", { key, class: marker && "marker" }, marker ?? text.replace(COLOR_CODE_PATTERN, ""))));
  }
}

export class LiveOutput {
  #logsByTask = new Map();
  #chunkCount = 0;
  #hasEvictedLog = false;

  appendChunk(chunk) {
    if (!this.#logsByTask.has(chunk.task)) this.#logsByTask.set(chunk.task, new TaskLog());
    const log = this.#logsByTask.get(chunk.task);
    log.appendChunk(chunk);
    log.updateIndex = ++this.#chunkCount;
    if (this.#logsByTask.size > MAX_TASK_COUNT) {
      const [[oldestTask]] = [...this.#logsByTask].sort(([, left], [, right]) => left.updateIndex - right.updateIndex);
      this.#hasEvictedLog = this.#logsByTask.delete(oldestTask);
    }
  }

  // Returns nothing if no task has printed. The newest task comes first.
  renderLogs() {
    return this.#logsByTask.size > 0 && [
      [...this.#logsByTask].reverse().map(([task, log]) =>
        element("div", { key: task, "data-task": task }, renderDimText(task), log.renderBlocks())),
      this.#hasEvictedLog && renderDimText(`Only the ${MAX_TASK_COUNT} tasks that printed last are shown.`),
    ];
  }
}
