// Layered SVG drawing of the stage graph: left to right if it fits, otherwise top to bottom.

import { element } from "./dom.js";
import { formatStatus, joinFields } from "./formatting.js";
import { wrapText } from "./text-wrapping.js";

const NODE_WIDTH = 156, NODE_PADDING = 10, LINE_HEIGHT = 16, NODE_GAP = 14, LAYER_GAP = 36, MARGIN = 3;
const GATE_MARKER_WIDTH = 12;
const MIN_SCALE = 0.7; // A graph that does not fit at this scale scrolls.
const NAME_FONT = "600 13px system-ui, sans-serif", CAPTION_FONT = "11.5px system-ui, sans-serif"; // As in style.css.

function measureNode(stage) {
  const statusText = stage.tally || formatStatus(stage.status);
  const caption = joinFields(statusText, stage.reused_from && "reused", stage.round > 1 && `round ${stage.round}`);
  const textWidth = NODE_WIDTH - 2 * NODE_PADDING;
  const nameLines = wrapText(stage.name, NAME_FONT, textWidth);
  const captionLines = wrapText(caption, CAPTION_FONT, textWidth - (stage.gated ? GATE_MARKER_WIDTH : 0));
  return { nameLines, captionLines, height: (nameLines.length + captionLines.length) * LINE_HEIGHT + 2 * NODE_PADDING };
}

// Groups `stages`, which must be in topological order, by depth. Edges that a longer path implies are omitted.
function buildLayers(stages) {
  const nodesById = new Map(), layers = [];
  for (const stage of stages) {
    const dependencies = stage.needs.map((id) => nodesById.get(id)).filter(Boolean);
    const indirectAncestors = new Set(dependencies.flatMap((dependency) => [...dependency.ancestors]));
    const depth = Math.max(0, ...dependencies.map((dependency) => dependency.depth + 1));
    const parents = dependencies.filter((dependency) => !indirectAncestors.has(dependency));
    const ancestors = new Set([...indirectAncestors, ...dependencies]);
    nodesById.set(stage.id, { stage, depth, parents, ancestors, ...measureNode(stage) });
    (layers[depth] ??= []).push(nodesById.get(stage.id));
  }
  return layers;
}

function renderNode({ stage, nameLines, captionLines, x, y, height }) {
  const renderLines = (className, lines, firstIndex) =>
    element("text", { class: className }, lines.map((line, index) =>
      element("tspan", { x: NODE_PADDING, y: NODE_PADDING + (firstIndex + index + 0.75) * LINE_HEIGHT }, line)));
  const attributes = { "data-status": stage.status, "data-stage": stage.id, transform: `translate(${x} ${y})` };
  const gateMarkerPath = `M${NODE_WIDTH - GATE_MARKER_WIDTH} ${height - 22}l5 5l-5 5l-5-5z`;
  return element("g", { key: stage.id, ...attributes },
    element("title", {}, `${stage.id}${stage.gated ? " (has a gate)" : ""}`),
    element("rect", { width: NODE_WIDTH, height, rx: 9 }),
    renderLines("name", nameLines, 0),
    renderLines("caption", captionLines, nameLines.length),
    stage.gated && element("path", { class: "gate", d: gateMarkerPath }));
}

function renderEdge(source, target, isHorizontal) {
  const [x1, y1] = isHorizontal
    ? [source.x + NODE_WIDTH, source.y + source.height / 2]
    : [source.x + NODE_WIDTH / 2, source.y + source.height];
  const [x2, y2] = isHorizontal ? [target.x, target.y + target.height / 2] : [target.x + NODE_WIDTH / 2, target.y];
  const controlPoints = isHorizontal
    ? `${x1 + LAYER_GAP / 2} ${y1} ${x2 - LAYER_GAP / 2} ${y2}`
    : `${x1} ${y1 + LAYER_GAP / 2} ${x2} ${y2 - LAYER_GAP / 2}`;
  const arrowhead = isHorizontal ? "m-5-4l5 4l-5 4" : "m-4-5l4 5l4-5";
  return element("path", { class: "arrow", d: `M${x1} ${y1}C${controlPoints} ${x2} ${y2}${arrowhead}` });
}

// Returns the mean center of the parents of `node`. Sorting a layer by it reduces edge crossings.
const getBarycenter = (node) =>
  node.parents.reduce((sum, parent) => sum + parent.center, 0) / (node.parents.length || 1);

// Sets `x` and `y` of each node. A node's length is along the direction of the edges, and its breadth is across it.
function positionNodes(layers, isHorizontal) {
  const getLength = (node) => (isHorizontal ? NODE_WIDTH : node.height);
  const getBreadth = (node) => (isHorizontal ? node.height : NODE_WIDTH);
  const getLayerBreadth = (layer) => layer.reduce((sum, node) => sum + getBreadth(node) + NODE_GAP, 0);
  const maxLayerBreadth = Math.max(...layers.map(getLayerBreadth));
  let layerOffset = MARGIN;
  for (const layer of layers) {
    let nodeOffset = MARGIN + (maxLayerBreadth - getLayerBreadth(layer)) / 2;
    for (const node of layer.sort((left, right) => getBarycenter(left) - getBarycenter(right))) {
      [node.x, node.y] = isHorizontal ? [layerOffset, nodeOffset] : [nodeOffset, layerOffset];
      node.center = nodeOffset + getBreadth(node) / 2;
      nodeOffset += getBreadth(node) + NODE_GAP;
    }
    layerOffset += Math.max(...layer.map(getLength)) + LAYER_GAP;
  }
}

export function renderGraph(stages, availableWidth) {
  const layers = buildLayers(stages), nodes = layers.flat();
  const isHorizontal = layers.length * (NODE_WIDTH + LAYER_GAP) - LAYER_GAP <= availableWidth;
  positionNodes(layers, isHorizontal);
  const width = Math.max(...nodes.map((node) => node.x)) + NODE_WIDTH + MARGIN;
  const height = Math.max(...nodes.map((node) => node.y + node.height)) + MARGIN;
  const scale = Math.min(Math.max(availableWidth / width, MIN_SCALE), 1);
  const size = { width: width * scale, height: height * scale, viewBox: `0 0 ${width} ${height}` };
  return element("svg", { ...size, role: "group", "aria-label": "The stages" },
    nodes.flatMap((node) => node.parents.map((parent) => renderEdge(parent, node, isHorizontal))),
    nodes.map(renderNode));
}
