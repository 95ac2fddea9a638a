// All about one run, from top to bottom. The sidebar and the report both show this view.

/** @import { Checkpoint, Origin, PreviewUrl, RunDetails, RunState } from "./types.js" */
import { CheckpointList } from "./checkpoints.js";
import { element, redraw } from "./dom.js";
import { formatCount } from "./format.js";
import { LossChart } from "./loss-chart.js";
import { NotesView } from "./notes.js";
import { PreviewBrowser } from "./preview-browser.js";
import { ScoresView } from "./scores.js";
import { SettingsView } from "./settings.js";
import { FindingsView, ProgressView } from "./status.js";
import { TrialsView } from "./trials.js";

export class RunView {
  root = element("div", { className: "graft-whole-run" });
  #progress = new ProgressView();
  #findings = new FindingsView();
  #parent = element("p", { className: "graft-parent", hidden: true });
  #chart = new LossChart(true);
  #settings = new SettingsView();
  #notes = new NotesView();
  #trials = new TrialsView(false);
  #previews;
  #scores;
  #checkpoints;
  #runLink;

  /**
   * @param {object} options
   * @param {PreviewUrl} options.previewUrl
   * @param {HTMLElement[]} [options.controls] These go below the status.
   * @param {(checkpoint: Checkpoint) => HTMLElement[]} [options.checkpointActions]
   * @param {(run: string) => Node | string} [options.runLink] Makes what stands for another run.
   */
  constructor({ previewUrl, controls = [], checkpointActions, runLink = (run) => run }) {
    this.#previews = new PreviewBrowser(previewUrl);
    this.#scores = new ScoresView(previewUrl);
    this.#checkpoints = new CheckpointList(checkpointActions);
    this.#runLink = runLink;
    this.root.append(
      element("section", {}, this.#progress.root, this.#findings.root, this.#parent, ...controls),
      section("Previews", this.#previews.root),
      section("Scores", this.#scores.root),
      section("Loss", this.#chart.root),
      section("Search", this.#trials.root),
      section("Checkpoints", this.#checkpoints.root),
      section("Notes", this.#notes.root),
      section("Settings", this.#settings.root),
    );
  }

  /**
   * @param {RunState} state
   * @param {RunDetails | null} details Null if they cannot be read.
   */
  show(state, details) {
    this.#progress.show(state);
    this.#findings.show(state);
    this.#previews.show(state.run, state.records);
    this.#notes.show(state.records);
    this.#trials.show(state);
    this.#chart.root.hidden = state.step === 0;
    this.#chart.show(state.records);

    this.#showParent(details?.parent ?? null);
    this.#scores.show(state.run, details?.scores ?? []);
    this.#checkpoints.root.hidden = !details;
    this.#settings.root.hidden = !details;
    if (!details) return;
    this.#checkpoints.show(state, details);
    this.#settings.show(details.settings);
  }

  destroy() {
    this.#chart.destroy();
  }

  /** @param {Origin | null} parent */
  #showParent(parent) {
    this.#parent.hidden = !parent;
    if (!parent) return;
    const changes = parent.changes.length > 0 ? ` Changed: ${parent.changes.join("; ")}.` : "";
    redraw(this.#parent, parent, () => [
      "A branch of ",
      this.#runLink(parent.run),
      ` at step ${formatCount(parent.step)}.${changes}`,
    ]);
  }
}

/**
 * The stylesheet hides it whenever its content is hidden.
 * @param {string} title
 * @param {HTMLElement} content
 */
export function section(title, content) {
  return element("section", { className: "graft-section" }, element("h3", { textContent: title }), content);
}
