// The panel of an artifact, with a preview of each file.

import {
  renderDimLabel, renderDimText, renderOmissionNotice, renderPanel, renderPathList, renderResource, renderStatusBadge,
  renderTextBlock, renderWarning,
} from "./components.js";
import { element, memoizeRender } from "./dom.js";
import { formatCount, joinFields } from "./formatting.js";
import { markInvisibleCharacters } from "./invisible-characters.js";
import { renderMarkdown } from "./markdown.js";

const MAX_LISTED_PATH_COUNT = 3;
const markdownDescriptions = new WeakMap();

// The digest makes a browser load the file again when it has changed.
const getFileUrl = (artifactPath, { path, digest }) => `${artifactPath}/file?${new URLSearchParams({ path, digest })}`;

function renderMarkdownFile(artifactPath, file, files) {
  const getFileUri = (path) => `file:///${path.split("/").map(encodeURIComponent).join("/")}`;
  function findImageUrl(source) {
    const imageUri = URL.parse(source, getFileUri(file.path))?.href;
    const image = files.find(({ path, is_image: isImage }) => isImage && getFileUri(path) === imageUri);
    return image && getFileUrl(artifactPath, image);
  }
  if (!markdownDescriptions.has(file)) markdownDescriptions.set(file, renderMarkdown(file.markdown, findImageUrl));
  return markdownDescriptions.get(file);
}

const renderSource = memoizeRender(({ text }) => renderTextBlock(markInvisibleCharacters(text)));

function renderFile(view, artifactPath, file, files) {
  const url = getFileUrl(artifactPath, file), isRendered = file.markdown || file.is_image;
  const sourcePanel = { key: `source ${artifactPath} ${file.path}`, summary: renderDimLabel("Source") };
  return element("div", { key: file.path, class: "file" },
    renderDimText(
      markInvisibleCharacters(joinFields(file.path, formatCount(file.size, "byte"))), " · ",
      element("a", { href: url, download: file.path.split("/").at(-1) }, "Download")),
    file.is_denied && renderWarning("This draft was denied."),
    file.is_image && element("img", { src: url, alt: file.path }),
    file.guessed_encoding && renderWarning(`This file is decoded with the guessed encoding ${file.guessed_encoding}.`),
    file.text === null && !file.is_image && renderDimText("This is a binary file."),
    file.text && (isRendered ? renderPanel(view, sourcePanel, () => renderSource(file)) : renderSource(file)),
    file.markdown && [
      renderDimText("Rendered Markdown. It can omit parts of the source, such as link definitions and extra cells."),
      renderMarkdownFile(artifactPath, file, files),
    ],
    file.cut && renderWarning(`${file.text ? "Only its start is" : "Its text is not"} shown. Download it to read it.`));
}

export function renderArtifactPanel(view, { name, status, paths, path_count: pathCount }) {
  const artifactPath = `${view.runPath}/artifacts/${encodeURIComponent(name)}`;
  const pathSuffix = pathCount > MAX_LISTED_PATH_COUNT ? ` and ${pathCount - MAX_LISTED_PATH_COUNT} more` : "";
  const pathList = paths.slice(0, MAX_LISTED_PATH_COUNT).join(", ") + pathSuffix;
  const summary = [element("b", {}, name), renderDimLabel(pathList), renderStatusBadge(status)];
  return renderPanel(view, { key: `artifact ${name}`, summary }, () =>
    renderResource(view.loader.getResource(artifactPath, view.revision), ({ files, deleted, left_out: omittedCount }) => [
      renderPathList("This version deletes these files:", deleted),
      files.map((file) => renderFile(view, artifactPath, file, files)),
      renderOmissionNotice(omittedCount, "more file", "zoo export copies them all."),
    ]));
}
