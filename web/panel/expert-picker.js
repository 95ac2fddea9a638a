// Chooses which of its two runs the panel shows, on a node that trains Wan 2.2's two experts.

import { element } from "../views/dom.js";

const CHOICES = {
  latest: "Show the expert that trained last",
  "high noise": "Show the high-noise expert",
  "low noise": "Show the low-noise expert",
};

/** @param {() => void} onchange */
export function expertPicker(onchange) {
  const options = Object.entries(CHOICES).map(([value, textContent]) => element("option", { value, textContent }));
  return element("select", { ariaLabel: "Expert", hidden: true, onchange }, ...options);
}
