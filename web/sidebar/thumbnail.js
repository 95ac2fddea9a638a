// The small picture at the start of a row.

import { element, icon } from "../views/dom.js";

/**
 * @param {string} src Empty if there is no picture.
 * @param {string} fallback The icon for then, and for a picture that cannot be loaded.
 */
export function thumbnail(src, fallback) {
  if (!src) return icon(fallback);
  const image = element("img", { loading: "lazy", alt: "", draggable: false, src });
  image.onerror = () => image.replaceWith(icon(fallback));
  return image;
}
