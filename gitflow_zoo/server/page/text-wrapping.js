// Line breaking for SVG text, which a browser does not wrap.

const canvasContext = document.createElement("canvas").getContext("2d");
const graphemeSegmenter = new Intl.Segmenter();

// Returns the lines of `text` in the CSS `font`. It breaks after spaces and separators, or inside a word that is wider
// than `maxWidth`.
export function wrapText(text, font, maxWidth) {
  canvasContext.font = font;
  const isTooWide = (line) => canvasContext.measureText(line.trimEnd()).width > maxWidth;
  const splitGraphemes = (word) => Array.from(graphemeSegmenter.segment(word), ({ segment }) => segment);
  const pieces = text.split(/(?<=[\s._/-])/).flatMap((word) => (isTooWide(word) ? splitGraphemes(word) : word));
  const lines = [""];
  for (const piece of pieces) {
    if (lines.at(-1) && isTooWide(lines.at(-1) + piece)) lines.push(piece);
    else lines[lines.length - 1] += piece;
  }
  return lines;
}
