// Brings a part of the page up to date by changing only what differs. A browser drops the focus and the selection of a
// node that is replaced or moved, so nodes that have them are neither.

/** @import { Child } from "./dom.js" */

import { el } from "./dom.js";

/** @type {(parent: Element, ...children: Child[]) => void} */
export function redraw(parent, ...children) {
  const linksBefore = [...parent.querySelectorAll("a[href]")];
  const focused = linksBefore.findIndex((link) => link === document.activeElement);
  updateChildren(parent, el("div", ...children));
  // A link whose row has left the list passes the focus to the link that took its place.
  if (focused >= 0 && !linksBefore[focused].isConnected) {
    const links = [...parent.querySelectorAll("a")];
    (links[focused] ?? links.at(-1))?.focus({ preventScroll: true });
  }
}

/** @type {() => Range | undefined} */
export function selectedRange() {
  const selection = getSelection();
  if (!selection?.rangeCount) return undefined;
  const range = selection.getRangeAt(0);
  return range.collapsed ? undefined : range;
}

/** @type {(node: Node) => boolean} */
const isSelected = (node) => selectedRange()?.intersectsNode(node) ?? false;

/** @type {(parent: Element, wanted: Element) => void} */
function updateChildren(parent, wanted) {
  const present = childrenByIdentity(parent);
  const next = childrenByIdentity(wanted);
  const leaving = [];
  for (const [identity, node] of present) {
    if (!next.has(identity)) leaving.push(node);
  }
  // A list stands still for as long as it would lose selected text.
  if (leaving.some(isSelected)) return;
  for (const node of leaving) node.remove();

  const children = [];
  for (const [identity, model] of next) {
    const node = present.get(identity);
    if (node) update(node, model);
    children.push(node ?? model);
  }
  arrange(parent, children);
}

/**
 * A child is known by its key, or else by its tag and by how many keyless siblings with that tag come before it.
 * @type {(parent: Element) => Map<string, ChildNode>}
 */
function childrenByIdentity(parent) {
  const children = new Map();
  const seen = new Map();
  for (const child of parent.childNodes) {
    const key = child instanceof Element ? child.getAttribute("data-key") : null;
    const name = `${child.nodeName} ${key ?? ""}`;
    const earlier = seen.get(name) ?? 0;
    seen.set(name, earlier + 1);
    children.set(`${name} ${earlier}`, child);
  }
  return children;
}

/** @type {(node: ChildNode, model: ChildNode) => void} */
function update(node, model) {
  if (node instanceof Element && model instanceof Element) {
    updateAttributes(node, model);
    updateChildren(node, model);
  } else if (node.nodeValue !== model.nodeValue && !isSelected(node)) {
    node.nodeValue = model.nodeValue;
  }
}

/** @type {(element: Element, model: Element) => void} */
function updateAttributes(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) === value) continue;
    // The content security policy forbids setting `style` as an attribute, but allows it as a property.
    if (name === "style" && element instanceof HTMLElement) element.style.cssText = value;
    else element.setAttribute(name, value);
  }
}

/**
 * Puts `children` in order. One that has the focus or selected text stays where it is, and the others move around it.
 * @type {(parent: Element, children: ChildNode[]) => void}
 */
function arrange(parent, children) {
  /** @type {ChildNode | null} */
  let following = null;
  for (const child of children.toReversed()) {
    const isNew = child.parentNode !== parent;
    const isMisplaced = child.nextSibling !== following;
    if (isNew || (isMisplaced && !child.contains(document.activeElement) && !isSelected(child))) {
      parent.insertBefore(child, following);
    }
    following = child;
  }
}
