// Says how a run stands: what it is doing, how far it has come, and what it has made.

/** @import { RunStatus, State } from "./types.js" */
import { element, redraw } from "./dom.js";
import { formatCount, formatDuration, formatProgress } from "./format.js";

/** @type {Record<State, string>} */
export const STATE_NAMES = {
  training: "Training",
  finished: "Finished",
  stopped: "Stopped",
  failed: "Failed",
  crashed: "Crashed",
  damaged: "Damaged",
};

/** @typedef {{ text: string, tone?: "warning" | "error" }} Finding */

/**
 * @param {State} state
 * @param {string} [text]
 */
export function stateBadge(state, text = STATE_NAMES[state]) {
  return element("span", { className: `graft-state ${state}`, textContent: text });
}

/** A run's state and step, over a progress bar. */
export class ProgressView {
  #text = element("div", { className: "graft-progress" });
  #bar = element("progress", { ariaLabel: "Steps done" });
  root = element("div", { className: "graft-status" }, this.#text, this.#bar);

  /** @param {RunStatus} status */
  show(status) {
    const { state, activity, step, steps } = status;
    const parts = state === "damaged" ? [] : progressParts(status);
    redraw(this.#text, [state, activity, parts], () => [
      stateBadge(state, activity ?? undefined),
      ...parts.flatMap((textContent, index) => [index ? " · " : " ", element("span", { textContent })]),
    ]);
    this.#bar.hidden = state === "damaged";
    this.#bar.className = state;
    this.#bar.max = Math.max(1, steps);
    this.#bar.value = step;
  }
}

/**
 * For example "step 250 of 1,000", "1.20 s a step" and "15 min left".
 * @param {RunStatus} status
 */
function progressParts({ step, steps, step_seconds, seconds_left }) {
  const parts = [`step ${formatProgress(step, steps)}`];
  if (step_seconds !== null) parts.push(`${step_seconds.toFixed(step_seconds < 0.1 ? 3 : 2)} s a step`);
  if (seconds_left !== null) parts.push(`${formatDuration(seconds_left)} left`);
  return parts;
}

/** How a run ended, which of its checkpoints is best, and which file is its newest. */
export class FindingsView {
  root = element("div", { className: "graft-findings" });

  /** @param {RunStatus} status */
  show(status) {
    const findings = [ending(status), verdict(status), newestFile(status)].filter((finding) => finding !== null);
    this.root.hidden = findings.length === 0;
    redraw(this.root, findings, () =>
      findings.map(({ text, tone }) => element("p", { className: tone ?? "", textContent: text })),
    );
  }
}

/**
 * @param {RunStatus} status
 * @returns {Finding | null}
 */
function ending(status) {
  const { state, error, step } = status;
  const at = `at step ${formatCount(step)}`;
  switch (state) {
    case "stopped":
      return { text: `Stopped ${at}. ${whereItGoesOn(status)}` };
    case "failed":
      return { text: `An error stopped it ${at}. ${whereItGoesOn(status)} ${error ?? ""}`.trim(), tone: "error" };
    case "crashed":
      return { text: `It crashed or was killed ${at}. ${whereItGoesOn(status)}`, tone: "error" };
    case "damaged":
      return { text: `Its files cannot be read. ${error ?? ""}`.trim(), tone: "error" };
    default:
      return null;
  }
}

/** @param {RunStatus} status */
function whereItGoesOn({ continues_from, has_resume_state }) {
  if (continues_from === 0) return "It has no checkpoint, so it starts again from step 0.";
  const optimiser = has_resume_state ? "" : ", with a fresh optimiser";
  return `Run it again to go on from step ${formatCount(continues_from)}${optimiser}.`;
}

/**
 * @param {RunStatus} status
 * @returns {Finding | null}
 */
function verdict({ state, saved, best, beats_model_alone }) {
  const latest = state === "training" && saved !== null ? `Saved at step ${formatCount(saved)}. ` : "";
  if (beats_model_alone === false) {
    const text =
      state === "training" ? "No checkpoint beats the model alone yet." : "No checkpoint beat the model alone.";
    return { text: latest + text, tone: "warning" };
  }
  if (best === null) return latest ? { text: latest.trim() } : null;
  const comparison = beats_model_alone ? ", which beats the model alone" : "";
  return { text: `${latest}Best at step ${formatCount(best)}${comparison}.` };
}

/**
 * @param {RunStatus} status
 * @returns {Finding | null}
 */
function newestFile({ newest_file }) {
  return newest_file ? { text: `Newest file: ${newest_file}` } : null;
}
