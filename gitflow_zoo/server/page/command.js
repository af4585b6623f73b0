// A suggested command line with a button that copies it.

import { renderDimLabel } from "./components.js";
import { element } from "./dom.js";

const CONFIRMATION_DURATION_MS = 2000;

async function copyCommand({ currentTarget: button }) {
  const code = button.previousSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.dataset.label = "Copied";
  } catch {
    // The clipboard API is missing on plain HTTP, except on loopback.
    getSelection().selectAllChildren(code);
    button.dataset.label = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.dataset.label = "Copy"), CONFIRMATION_DURATION_MS);
}

export const renderCommand = ({ typed: commandLine, purpose }) =>
  element("p", { key: commandLine, class: "command" },
    element("code", {}, commandLine),
    element("button", { "data-label": "Copy", "aria-label": `Copy ${commandLine}`, onclick: copyCommand }),
    renderDimLabel(purpose));
