// Keeps the page's fields and links in step with its address.

import { addressWith, chosen } from "./address.js";
import { byId, el, keyed, withAttributes } from "./dom.js";
import { redraw } from "./redraw.js";

/** @typedef {HTMLInputElement | HTMLSelectElement} Field */

const FIELDS = /** @type {NodeListOf<Field>} */ (document.querySelectorAll("input[name], select[name]"));

/**
 * Calls `onChange` whenever the reader changes the address, and `onRepeat` for a link to the address as it is.
 * @type {(onChange: () => void, onRepeat: () => void) => void}
 */
export function watchControls(onChange, onRepeat) {
  const followAddress = () => {
    showChoices();
    onChange();
  };
  for (const field of FIELDS) {
    field.addEventListener("input", () => {
      storeChoice(field);
      onChange();
    });
  }
  // Browsers send this for a link to a fragment too.
  window.addEventListener("popstate", followAddress);
  document.addEventListener("click", (event) => {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    const isForNewTab = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (!link?.href || isForNewTab) return;
    if (link.href === location.href) {
      event.preventDefault();
      onRepeat();
    } else if (link.search !== location.search) {
      // Left to the browser, another query would load the page again.
      event.preventDefault();
      history.pushState(null, "", link.href);
      followAddress();
    }
  });
  showChoices();
}

/** @type {(field: Field) => void} */
function storeChoice(field) {
  const changes = { [field.name]: field.value };
  if (field.dataset.resets) changes[field.dataset.resets] = "";
  // The back button undoes a search as a whole, and not letter by letter.
  const isStillTyping = field instanceof HTMLInputElement && chosen(field.name) !== "";
  if (isStillTyping) history.replaceState(null, "", addressWith(changes));
  else history.pushState(null, "", addressWith(changes));
}

/** @type {() => void} */
function showChoices() {
  for (const field of FIELDS) showChoice(field);
}

/** @type {(field: Field) => void} */
function showChoice(field) {
  const value = chosen(field.name);
  // An address may hold a value that the menu does not offer, such as `since=3h`.
  if (field instanceof HTMLSelectElement && ![...field.options].some((option) => option.value === value)) {
    field.append(option(value, value));
  }
  if (field.value !== value) field.value = value;
}

/** @type {(value: string, text: string) => HTMLElement} */
const option = (value, text) => keyed(value, withAttributes(el("option", text), { value }));

/**
 * Fills a menu with `names`, after its first option.
 * @type {(id: string, names: string[]) => void}
 */
export function offer(id, names) {
  const menu = /** @type {HTMLSelectElement} */ (byId(id));
  const values = new Set([...names, chosen(menu.name)]);
  values.delete("");
  redraw(menu, option("", menu.options[0].text), ...[...values].map((value) => option(value, value)));
  showChoice(menu);
}
