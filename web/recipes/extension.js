// Opens another trainer's recipe as a workflow, when it is dropped on the editor or chosen with File > Open.

/** @import { ApiGraph } from "../host/types.js" */
/** @import { Download } from "./layout.js" */
import { toast } from "../host/canvas.js";
import { api, app } from "../host/comfyui.js";
import { explain } from "../host/requests.js";
import { openGraph } from "./layout.js";
import { possibleRecipe, TEXT_SUFFIXES } from "./sniffing.js";

app.registerExtension({
  name: "graft.import",
  setup() {
    const openAsUsual = app.handleFile;
    app.handleFile = async function (file, ...others) {
      if (!(await importRecipe(file))) await openAsUsual.call(this, file, ...others);
    };
    const chooser = document.querySelector("#comfy-file-input");
    if (chooser instanceof HTMLInputElement) chooser.accept += `,${TEXT_SUFFIXES.join(",")}`;
  },
});

/**
 * @param {File} file
 * @returns {Promise<boolean>} False for a file that is no recipe, and so is the editor's to open.
 */
async function importRecipe(file) {
  try {
    const content = await possibleRecipe(file);
    const imported = content && (await fetchGraph(file.name, content));
    if (!imported) return false;
    const { graph, note, downloads } = imported;
    await openGraph(graph, { title: file.name.replace(/\.\w+$/, ""), note, downloads });
    showFirstRow();
  } catch (error) {
    toast("error", "Graft could not import the recipe", explain(error));
  }
  return true;
}

/** With several datasets, one under another, the whole graph would be too small to read. */
function showFirstRow() {
  const nodes = app.rootGraph.nodes;
  const top = Math.min(...nodes.map(({ pos }) => pos[1]));
  const firstRow = nodes.filter(({ pos }) => pos[1] === top);
  if (firstRow.length === nodes.length) return;
  const right = Math.max(...firstRow.map(({ pos, size }) => pos[0] + size[0]));
  const bottom = Math.max(...firstRow.map(({ pos, size }) => pos[1] + size[1]));
  app.canvas.ds.fitToBounds([0, 0, right, bottom]);
  app.canvas.setDirty(true, true);
}

/**
 * @param {string} name
 * @param {Blob} body
 * @returns {Promise<{ graph: ApiGraph, note: string, downloads: Download[] } | null>}
 */
async function fetchGraph(name, body) {
  const response = await api.fetchApi(`/graft/import?${new URLSearchParams({ name })}`, { method: "POST", body });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
