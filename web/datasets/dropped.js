// Gets the user's files, with their paths, from a drop or from the browser's file picker.

import { element } from "../views/dom.js";

/**
 * @typedef {object} Dropped
 * @property {{ path: string, file: File }[]} files
 * @property {[string, string][]} unreadable Paths, each with the reason.
 */

/**
 * Reads the files, which takes a while for a large folder.
 * @typedef {(signal: AbortSignal, onCount: (count: number) => void) => Promise<Dropped>} Source
 */

/** @param {DragEvent} event */
export function hasFiles(event) {
  return event.dataTransfer?.types.includes("Files") ?? false;
}

/**
 * Call it during the event, after which the browser hides what was dropped.
 * @param {DragEvent} event
 * @returns {Source}
 */
export function droppedFiles(event) {
  const items = [...(event.dataTransfer?.items ?? [])].filter(({ kind }) => kind === "file");
  const tops = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());

  return async (signal, onCount) => {
    /** @type {Dropped} */
    const dropped = { files: [], unreadable: [] };

    /** @param {FileSystemEntry} entry */
    async function visit(entry) {
      if (signal.aborted) return;
      const path = entry.fullPath.slice(1);
      try {
        if (entry.isDirectory) {
          for await (const batch of childrenOf(/** @type {FileSystemDirectoryEntry} */ (entry))) {
            await Promise.all(batch.map(visit));
          }
        } else {
          const file = await fileOf(/** @type {FileSystemFileEntry} */ (entry));
          onCount(dropped.files.push({ path, file }));
        }
      } catch {
        dropped.unreadable.push([path, "the browser cannot read it"]);
      }
    }

    for (const top of tops) {
      if (top instanceof File) dropped.files.push({ path: top.name, file: top });
    }
    await Promise.all(tops.map((top) => top && !(top instanceof File) && visit(top)));
    return dropped;
  };
}

/**
 * @param {"files" | "folder"} what
 * @param {(source: Source) => void} onPicked It is not called if the user picks nothing.
 */
export function pickFiles(what, onPicked) {
  const input = element("input", { type: "file", multiple: true, webkitdirectory: what === "folder" });
  input.onchange = () => {
    const files = [...(input.files ?? [])].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
    onPicked(async () => ({ files, unreadable: [] }));
  };
  input.click();
}

/**
 * The browser gives them in batches.
 * @param {FileSystemDirectoryEntry} folder
 */
async function* childrenOf(folder) {
  const reader = folder.createReader();
  while (true) {
    /** @type {FileSystemEntry[]} */
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return;
    yield batch;
  }
}

/**
 * @param {FileSystemFileEntry} entry
 * @returns {Promise<File>}
 */
function fileOf(entry) {
  return new Promise((resolve, reject) => entry.file(resolve, reject));
}
