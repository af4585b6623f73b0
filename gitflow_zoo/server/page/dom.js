// Element descriptions, and in-place updates of the DOM that keep scroll positions, selection and focus.
// String children become text nodes and are never parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const END_TOLERANCE_PX = 8;
const descriptionsByNode = new WeakMap();

const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

// Describes an element. Falsy children are skipped, so callers can pass `condition && child`.
// The attribute `key` identifies it among its siblings, and one that starts with `on` is an event handler.
export const element = (tag, { key = "", ...attributes } = {}, ...children) =>
  ({ tag, identity: `${tag} ${key}`, attributes, children: flattenChildren(children) });

// Wraps `render`, whose argument is an object, so that an unchanged subtree is neither described nor compared again.
export function memoizeRender(render) {
  const descriptions = new WeakMap();
  return (data) => descriptions.get(data) ?? descriptions.set(data, render(data)).get(data);
}

const getIdentity = (description) => description?.identity ?? typeof description;

function createNode(parent, description) {
  if (typeof description === "string") return document.createTextNode("");
  const namespace = description.tag === "svg" ? SVG_NAMESPACE : parent.namespaceURI;
  return document.createElementNS(namespace, description.tag);
}

function updateAttributes(node, oldAttributes, newAttributes) {
  for (const name of Object.keys({ ...oldAttributes, ...newAttributes })) {
    const value = newAttributes[name] ?? false;
    if (value === (oldAttributes[name] ?? false)) continue;
    if (name.startsWith("on")) node[name] = value || null;
    else if (value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
}

function updateNode(node, description) {
  const previous = descriptionsByNode.get(node);
  if (previous === description) return;
  descriptionsByNode.set(node, description);
  if (typeof description !== "string") {
    updateAttributes(node, previous?.attributes ?? {}, description.attributes);
    updateChildren(node, description.children);
  } else if (description.startsWith(node.data)) {
    node.appendData(description.slice(node.length)); // Unlike an assignment, this keeps a selection.
  } else {
    node.data = description;
  }
}

function updateChildren(parent, descriptions) {
  const unusedNodes = Map.groupBy(parent.childNodes, (node) => getIdentity(descriptionsByNode.get(node)));
  const nodes = descriptions.map(
    (description) => unusedNodes.get(getIdentity(description))?.shift() ?? createNode(parent, description));
  for (const node of [...unusedNodes.values()].flat()) node.remove();
  let nextNode = parent.firstChild;
  nodes.forEach((node, index) => {
    updateNode(node, descriptions[index]);
    if (node === nextNode) nextNode = node.nextSibling;
    else if (node.isConnected && parent.moveBefore) parent.moveBefore(node, nextNode);
    else parent.insertBefore(node, nextNode);
  });
}

const isScrolledToEnd = (node) => node.scrollHeight - node.scrollTop - node.clientHeight < END_TOLERANCE_PX;

// Returns a function that restores the focus and, if the focused element is in the viewport, its position there.
// Without a focused element, the browser's own scroll anchoring applies.
function captureFocus(container) {
  const focusedElement = document.activeElement;
  if (!container.contains(focusedElement)) return () => {};
  const { top } = focusedElement.getBoundingClientRect();
  return () => {
    if (!focusedElement.isConnected) return;
    if (focusedElement !== document.activeElement) focusedElement.focus({ preventScroll: true });
    const shift = focusedElement.getBoundingClientRect().top - top;
    if (shift && top >= 0 && top < innerHeight) scrollBy(0, shift);
  };
}

// Makes the content of `container` match `children`. An element with `data-follows-end` starts scrolled to its end,
// and stays there until the user scrolls up.
export function renderInto(container, ...children) {
  const listFollowers = () => [...container.querySelectorAll("[data-follows-end]")];
  const scrolledUpNodes = new Set(listFollowers().filter((node) => !isScrolledToEnd(node)));
  const restoreFocus = captureFocus(container);
  updateChildren(container, flattenChildren(children));
  restoreFocus();
  for (const node of listFollowers()) if (!scrolledUpNodes.has(node)) node.scrollTop = node.scrollHeight;
}
