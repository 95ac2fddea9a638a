// Uploads what is dropped or picked. Each upload shows its own progress and summary.
// A `folder` is as it is typed into Load Dataset. It need not exist. If it is empty, a new dataset gets a name.

import { explain } from "../host/requests.js";
import { formatAmount } from "../views/format.js";
/** @import { Source } from "./dropped.js" */
import { UploadCard } from "./card.js";
import { droppedFiles, hasFiles, pickFiles } from "./dropped.js";
import { nameNewDataset } from "./naming.js";
import { transfer } from "./transfer.js";

/** @typedef {(folder: string) => unknown} OnDone Gets the dataset, once any of the files is in it. */
/** @typedef {(paths: string[]) => Promise<string | null>} Destination The dataset for these files. Null cancels. */

const HIGHLIGHT = "graft-drop-target";

/**
 * Of several such elements, the innermost takes a drop.
 * @param {HTMLElement} element
 * @param {() => string} folder
 * @param {OnDone} onDone
 */
export function acceptDrops(element, folder, onDone) {
  let isOwnDrag = false; // the browser offers a picture of the page as a file
  element.addEventListener("dragstart", () => {
    isOwnDrag = true;
  });
  element.addEventListener("dragend", () => {
    isOwnDrag = false;
  });
  element.addEventListener("dragover", (event) => {
    if (isOwnDrag || !hasFiles(event)) return;
    event.preventDefault();
    event.stopPropagation();
    element.classList.add(HIGHLIGHT);
  });
  element.addEventListener("dragleave", () => element.classList.remove(HIGHLIGHT));
  element.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    // Otherwise the editor would open it as a workflow, or add a Load Image.
    event.preventDefault();
    event.stopPropagation();
    element.classList.remove(HIGHLIGHT);
    if (!isOwnDrag) void upload(droppedFiles(event), into(folder()), onDone);
  });
}

/**
 * Opens the browser's file picker.
 * @param {string} folder
 * @param {OnDone} onDone
 */
export function chooseFiles(folder, onDone) {
  pickFiles("files", (source) => upload(source, into(folder), onDone));
}

/**
 * Opens the browser's folder picker.
 * @param {string} folder
 * @param {OnDone} onDone
 */
export function chooseFolder(folder, onDone) {
  pickFiles("folder", (source) => upload(source, into(folder), onDone));
}

/**
 * @param {Source} source
 * @param {Destination} destination
 * @param {OnDone} onDone
 */
export async function upload(source, destination, onDone) {
  const card = new UploadCard();
  try {
    const dropped = await source(card.signal, (count) => card.showProgress(`${formatAmount(count, "file")} found…`));
    if (card.signal.aborted) return card.close();
    if (dropped.files.length === 0) return card.showError("It holds no files that the browser can read.");

    card.hide();
    const paths = dropped.files.map(({ path }) => path);
    const dataset = await destination(paths);
    if (dataset === null) return card.close();

    card.showTarget(dataset);
    const outcome = await transfer(dataset, dropped, card);
    card.showOutcome(outcome);
    if (outcome.added + outcome.already_there + outcome.replaced.length > 0) void onDone(outcome.folder);
  } catch (error) {
    const isUnanswered = error instanceof TypeError; // as `fetch` throws
    card.showError(isUnanswered ? "ComfyUI is not answering. Once it does, drop the files again." : explain(error));
  }
}

/**
 * @param {string} folder
 * @returns {Destination}
 */
function into(folder) {
  return async (paths) => folder.trim() || nameNewDataset(paths);
}
