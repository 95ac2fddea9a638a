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
  } catch (error) {
    toast("error", "Graft could not import the recipe", explain(error));
  }
  return true;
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
