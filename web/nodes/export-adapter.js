// Shows what Export Adapter has made: its notes, a link to download each file, and the previews to choose for the card.

/** @import { GraphNode } from "../host/types.js" */
import { setValue, undoable } from "../host/canvas.js";
import { api, app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutput } from "../host/nodes.js";
import { element } from "../views/dom.js";

/** @typedef {{ file: string, prompt: string, chosen: boolean }} Choice A preview that the card could show. */

const MIN_WIDTH = 440;
const MIN_HEIGHT = 230; // as in export-adapter.css
const PLAYERS = /** @type {const} */ ({ mp4: "video", flac: "audio" });

app.registerExtension({
  name: "graft.export",
  nodeCreated: forNodeType("GraftExportAdapter", addResult),
  setup() {
    const href = new URL("./export-adapter.css", import.meta.url).href;
    document.head.append(element("link", { rel: "stylesheet", href }));
  },
});

/** @param {GraphNode} node */
function addResult(node) {
  const content = element("div", {}, element("p", {}, "Press Run. The files to download appear here."));
  const root = element("div", { className: "graft-export" }, content);
  addDisplayWidget(node, root, { name: "result", type: "graft-export", minWidth: MIN_WIDTH, minHeight: MIN_HEIGHT });

  onOutput(node, (output) => {
    const files = /** @type {string[]} */ (output.text ?? []);
    const notes = /** @type {string[]} */ (output.notes ?? []);
    const choices = /** @type {Choice[]} */ (output.choices ?? []);
    content.replaceChildren(
      element("div", { className: "graft-export-files" }, ...files.map(downloadLink)),
      element("p", {}, notes.join(" ")),
      ...(choices.length > 0 ? previewPicker(node, choices) : []),
    );
  });
}

/** @param {string} file Its path below the output folder. */
function downloadLink(file) {
  const name = file.slice(file.lastIndexOf("/") + 1);
  return element("a", { href: viewUrl(file), download: name, title: `Download output/${file}` }, `↓ ${name}`);
}

/** @param {string} file */
function viewUrl(file) {
  const cut = file.lastIndexOf("/");
  const query = new URLSearchParams({ type: "output", subfolder: file.slice(0, cut), filename: file.slice(cut + 1) });
  return api.apiURL(`/view?${query}`);
}

/**
 * A checkbox on each preview. They write their numbers into the node's `previews`.
 * @param {GraphNode} node
 * @param {Choice[]} choices
 */
function previewPicker(node, choices) {
  const heading = element("p", {}, "Previews on the card:");
  /** @type {HTMLInputElement[]} */
  const boxes = [];

  function choose() {
    const numbers = boxes.flatMap((box, index) => (box.checked ? [index + 1] : []));
    const value = numbers.length === boxes.length ? "all" : numbers.join(", ") || "none";
    const widget = node.widgets?.find(({ name }) => name === "previews");
    if (widget) undoable(() => setValue(node, widget, value));
    heading.textContent = "Press Run to write the card with these previews:";
  }

  const tiles = choices.map(({ file, prompt, chosen }, index) => {
    const box = element("input", { type: "checkbox", checked: chosen, onchange: choose });
    box.ariaLabel = `Preview ${index + 1}`;
    boxes.push(box);
    return element("label", { title: prompt }, thumbnail(file), box);
  });
  return [heading, element("div", { className: "graft-export-previews" }, ...tiles)];
}

/** @param {string} file */
function thumbnail(file) {
  const src = viewUrl(file);
  const player = Object.entries(PLAYERS).find(([suffix]) => file.endsWith(`.${suffix}`))?.[1];
  if (player) return element(player, { src, controls: player === "audio", preload: "metadata" });
  return element("img", { src, alt: "", draggable: false });
}
