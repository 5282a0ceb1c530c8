// Making elements. Strings become text nodes, so nothing that a user wrote is ever parsed as markup.

/** @typedef {Node | string | null | undefined | false} Child */

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} name A tag, and then any classes: "p.faint".
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const child of children) {
    if (child) element.append(child);
  }
  return element;
}

/** @type {<E extends Element>(element: E, attributes: Record<string, string>) => E} */
export function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/**
 * Names an element among its siblings, so that a redraw knows it again at another place.
 * @type {<E extends Element>(key: string | number, element: E) => E}
 */
export const keyed = (key, element) => withAttributes(element, { "data-key": String(key) });

/** @type {(href: string, ...children: Child[]) => HTMLElement} */
export const link = (href, ...children) => withAttributes(el("a", ...children), { href });
