// Replaces the characters that are invisible, or that reorder other text, with their code points.

import { element } from "./dom.js";

const INVISIBLE_CHARACTER_PATTERN = /(?![\t\n]|\r\n)[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const DIRECTION_MARK_PATTERN = /[\u200e\u200f\u061c]/;
const RIGHT_TO_LEFT_LETTER_PATTERN = /(?=\p{L})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{1e800}-\u{1efff}]/u;
// A joiner or a variation selector that shapes the non-ASCII letter or the emoji before it, or that forms a keycap.
const SHAPING_CHARACTER_PATTERN =
  /(?<=[[\p{L}\p{M}\p{Emoji}]--[\p{ASCII}\p{DI}]]|\p{Emoji}\ufe0f(?=\u200d))[\u200c\u200d\p{VS}]|\ufe0f\u20e3/vy;

function isShapingCharacter(line, index) {
  SHAPING_CHARACTER_PATTERN.lastIndex = index;
  return SHAPING_CHARACTER_PATTERN.test(line);
}

function renderCodePoint(character) {
  const digits = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return element("span", { class: "code-point", title: "An invisible character" }, `U+${digits}`);
}

// Returns the children that show `text`. Characters that are part of the spelling of ordinary text are kept.
export function markInvisibleCharacters(text) {
  const children = [""];
  for (const line of text.split(/(?<=\n)/)) {
    const hasRightToLeftText = RIGHT_TO_LEFT_LETTER_PATTERN.test(line);
    let startIndex = 0;
    for (const { 0: character, index } of line.matchAll(INVISIBLE_CHARACTER_PATTERN)) {
      if (DIRECTION_MARK_PATTERN.test(character) ? hasRightToLeftText : isShapingCharacter(line, index)) continue;
      children.push(children.pop() + line.slice(startIndex, index), renderCodePoint(character), "");
      startIndex = index + character.length;
    }
    children.push(children.pop() + line.slice(startIndex));
  }
  return children;
}
