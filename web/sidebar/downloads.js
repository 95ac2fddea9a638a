// Downloads of a run's adapters and its report. Each is private unless the user ticks a box.

import { fileUrl } from "../host/routes.js";
import { openDialog } from "../views/dialog.js";
import { button, element } from "../views/dom.js";
import { formatCount } from "../views/format.js";

/**
 * @param {string} run
 * @param {{ step: number } | { file: string }} which A checkpoint, or the newest finished adapter.
 */
export function downloadAdapter(run, which) {
  const isCheckpoint = "step" in which;
  const parameters = { run, ...(isCheckpoint && { step: String(which.step) }) };
  ask({
    title: `Download ${isCheckpoint ? `${run} at step ${formatCount(which.step)}` : which.file}`,
    text: "Its metadata holds the trigger and the settings, but no caption and no folder or file name.",
    choice: "Keep all that was saved in it, which may include captions and folder names",
    onDownload: (names) => save(fileUrl("adapter", { ...parameters, ...names })),
  });
}

/**
 * @param {string} run
 * @param {number} step
 */
export function downloadToken(run, step) {
  save(fileUrl("embedding", { run, step: String(step) }));
}

/** @param {string} run */
export function downloadReport(run) {
  ask({
    title: `Download the report of ${run}`,
    text:
      "One page with the curves, the previews and their prompts, the scores, the checkpoints, the settings and the " +
      "trigger. It holds no caption, no training picture and no folder or file name.",
    choice: "Include notes, errors, the names of files, and scored samples beside their training pictures",
    onDownload: (names) => save(fileUrl("report", { run, download: "", ...names })),
    onOpen: (names) => window.open(fileUrl("report", { run, ...names }), "_blank", "noopener"),
  });
}

/** @typedef {(names: Record<string, string>) => unknown} Action Takes the parameter that stands for the ticked box. */

/** @param {{ title: string, text: string, choice: string, onDownload: Action, onOpen?: Action }} options */
function ask({ title, text, choice, onDownload, onOpen }) {
  const checkbox = element("input", { type: "checkbox" });
  /** @param {Action} action */
  const closingWith = (action) => () => {
    action(checkbox.checked ? { names: "" } : {});
    dialog.close();
  };
  const dialog = openDialog({
    title,
    content: [element("p", { textContent: text }), element("label", {}, checkbox, choice)],
    actions: [
      ...(onOpen ? [button("Open", closingWith(onOpen), { icon: "external-link" })] : []),
      button("Download", closingWith(onDownload), { icon: "download", kind: "primary" }),
    ],
  });
}

/** @param {string} href */
function save(href) {
  element("a", { href, download: "" }).click();
}
