// What a run takes on disk, with the buttons that free its resume state and delete it.

/** @import { RunDetails, RunStatus } from "../views/types.js" */
import { deleteRun, freeResumeState } from "../host/routes.js";
import { openDialog } from "../views/dialog.js";
import { button, element, redraw } from "../views/dom.js";
import { formatAmount, formatBytes } from "../views/format.js";
import { reportingErrors } from "./errors.js";

export class StorageView {
  root = element("div", { className: "graft-storage" });
  #onChange;
  #onDelete;

  /**
   * @param {() => void} onChange
   * @param {() => void} onDelete
   */
  constructor(onChange, onDelete) {
    this.#onChange = onChange;
    this.#onDelete = onDelete;
  }

  /**
   * @param {RunStatus} status
   * @param {RunDetails | null} details
   */
  show({ run, state }, details) {
    redraw(this.root, [run, state, details], () => {
      const isTraining = state === "training";
      const resumeSize = details?.resume_size ?? 0;
      const free = button("Free resume state", () => this.#free(run, resumeSize), { icon: "eraser" });
      const remove = button("Delete run", () => this.#delete(run, details), { icon: "trash" });
      free.disabled = isTraining || resumeSize === 0;
      remove.disabled = isTraining;

      const share = resumeSize > 0 ? `of which ${formatBytes(resumeSize)} is resume state` : "with no resume state";
      const sentences = details ? [`${formatBytes(details.size)}, ${share}.`] : [];
      if (isTraining) sentences.push("Nothing can be removed while it trains.");
      return [
        element("p", { textContent: sentences.join(" ") }),
        element("div", { className: "graft-actions" }, free, remove),
      ];
    });
  }

  /**
   * @param {string} run
   * @param {number} bytes
   */
  #free(run, bytes) {
    confirm({
      title: `Free the resume state of ${run}?`,
      paragraphs: [
        `This deletes ${formatBytes(bytes)}: the optimiser's state and the exact weights at each checkpoint.`,
        "The checkpoints stay. The run can still go on from any of them, with a fresh optimiser.",
      ],
      label: `Free ${formatBytes(bytes)}`,
      failure: "The resume state was not freed",
      action: () => freeResumeState(run).then(this.#onChange),
    });
  }

  /**
   * @param {string} run
   * @param {RunDetails | null} details
   */
  #delete(run, details) {
    const contents = details
      ? `${formatAmount(details.checkpoints.length, "checkpoint")}, the resume state, previews, metrics, report and ` +
        `workflow, ${formatBytes(details.size)} in all`
      : "all that it holds";
    confirm({
      title: `Delete ${run}?`,
      paragraphs: [`This deletes the folder output/graft/${run} for good, with ${contents}.`, whatStays(details)],
      label: "Delete",
      failure: "The run was not deleted",
      action: () => deleteRun(run).then(this.#onDelete),
    });
  }
}

/** @param {RunDetails | null} details */
function whatStays(details) {
  if (!details) return "Files in output/loras stay.";
  if (details.adapters.length === 0) return "It has no finished adapter in output/loras. The files there stay.";
  return `Files in output/loras stay, among them ${details.adapters.join(", ")}.`;
}

/** @param {{ title: string, paragraphs: string[], label: string, failure: string, action: () => unknown }} options */
function confirm({ title, paragraphs, label, failure, action }) {
  const act = () => {
    dialog.close();
    reportingErrors(failure, action);
  };
  const dialog = openDialog({
    title,
    content: paragraphs.map((textContent) => element("p", { textContent })),
    actions: [button("Cancel", () => dialog.close()), button(label, act, { kind: "danger" })],
  });
}
