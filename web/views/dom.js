// Builds DOM elements. Names and prompts come from users, so they are only ever set as text, never as HTML.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const created = document.createElement(tag);
  Object.assign(created, properties);
  created.append(...children);
  return created;
}

/**
 * One of the PrimeIcons that ComfyUI loads. The report draws the few that it needs as text.
 * @param {string} name
 */
export function icon(name) {
  return element("i", { className: `pi pi-${name}`, ariaHidden: "true" });
}

/**
 * @param {string} label
 * @param {() => void} onclick
 * @param {{ icon?: string, kind?: "primary" | "danger" }} [look]
 */
export function button(label, onclick, look = {}) {
  const className = `graft-button ${look.kind ?? ""}`.trim();
  const icons = look.icon ? [icon(look.icon)] : [];
  return element("button", { type: "button", className, onclick }, ...icons, label);
}

/**
 * @param {string} name The icon's.
 * @param {string} label For its tooltip and for screen readers.
 * @param {() => void} onclick
 */
export function iconButton(name, label, onclick) {
  const properties = { className: "graft-icon-button", title: label, ariaLabel: label, onclick };
  return element("button", { type: "button", ...properties }, icon(name));
}

/**
 * A button that looks like a link.
 * @param {string} label
 * @param {() => void} onclick
 */
export function linkButton(label, onclick) {
  return element("button", { type: "button", className: "graft-link", textContent: label, onclick });
}

/**
 * Replaces an element's children only when its content has changed, so that selections and focus outlive a poll.
 * @param {HTMLElement} parent
 * @param {unknown} content All that the children are made from, as plain data.
 * @param {() => (Node | string)[]} draw
 */
export function redraw(parent, content, draw) {
  const key = JSON.stringify(content);
  if (drawn.get(parent) === key) return;
  drawn.set(parent, key);
  parent.replaceChildren(...draw());
}

/** @type {WeakMap<HTMLElement, string>} */
const drawn = new WeakMap();
