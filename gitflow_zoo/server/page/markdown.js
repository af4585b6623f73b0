// Renders the tree that the server parses from Markdown. Only the listed tags, and no source attribute, reach the DOM.

import { renderDimLabel, renderExternalLink, renderTextBlock } from "./components.js";
import { element } from "./dom.js";

const ALLOWED_TAGS = new Set(
  "p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br em strong s code table thead tbody tr th td".split(" "));

// `findImageUrl(source)` returns the URL of an image in the same artifact. Any other image is shown as text.
export function renderMarkdown(nodes, findImageUrl) {
  function renderNode(node) {
    if (typeof node === "string") return node;
    const { tag, attributes } = node, children = node.children.map(renderNode);
    if (tag === "pre") return renderTextBlock(children);
    if (tag === "a") return renderExternalLink(attributes.href, children) || [children, ` (${attributes.href})`];
    if (tag === "img") {
      const src = findImageUrl(attributes.src), alt = children.join("");
      return src ? element("img", { src, alt }) : renderDimLabel(`[image: ${alt}] (${attributes.src})`);
    }
    const alignment = attributes.style?.match(/right|center/)?.[0];
    return ALLOWED_TAGS.has(tag) ? element(tag, { start: attributes.start, class: alignment }, children) : children;
  }
  return element("div", { key: "markdown", class: "markdown" }, nodes.map(renderNode));
}
