// The live panel of a run. It asks the server for all that it shows, so it survives a reload of the page.

/** @import { RunQuery } from "../host/routes.js" */
/** @import { Command, RunState } from "../views/types.js" */
import { fileUrl, previewUrl, sendCommand } from "../host/routes.js";
import { element, linkButton } from "../views/dom.js";
import { LossChart } from "../views/loss-chart.js";
import { NotesView } from "../views/notes.js";
import { PreviewBrowser } from "../views/preview-browser.js";
import { FindingsView, ProgressView } from "../views/status.js";
import { TrialsView } from "../views/trials.js";
import { CommandButtons } from "./buttons.js";
import { expertPicker } from "./expert-picker.js";
import { OfferBanner } from "./offer.js";
import { POLL_INTERVAL_MS, RunPoller } from "./run-poller.js";
import { PanelScores } from "./scores.js";

/**
 * What the panel needs of the node that it is on.
 * @typedef {object} PanelOwner
 * @property {() => RunQuery} query Says which run to show.
 * @property {() => boolean} hasExperts Says whether it trains two experts, each in a run of its own.
 * @property {() => boolean} isExecuting
 * @property {(run: string, step: number) => Promise<void>} branchInstead
 * @property {(run: string) => void} showInSidebar
 */

export class RunPanel {
  root = element("div", { className: "graft graft-panel", tabIndex: -1 });
  #poller = new RunPoller();
  #message = element("div", { className: "graft-message", role: "status" });
  #name = element("b", { className: "graft-name" });
  #reportLink = element("a", { className: "graft-link", target: "_blank", textContent: "Report" });
  #progress = new ProgressView();
  #findings = new FindingsView();
  #scores = new PanelScores();
  #notes = new NotesView();
  #trials = new TrialsView(true);
  #buttons = new CommandButtons((command) => this.#send(command));
  #experts = expertPicker(() => this.#refresh());
  #chart = new LossChart(false); // on a node, dragging belongs to the editor
  #previews = new PreviewBrowser(previewUrl);
  #offer;
  #run;
  #owner;
  /** @type {number | undefined} */
  #timer;

  /** @param {PanelOwner} owner */
  constructor(owner) {
    this.#owner = owner;
    this.#offer = new OfferBanner(owner.branchInstead);
    const toSidebar = linkButton("Show in the tab", () => {
      if (this.#poller.state) owner.showInSidebar(this.#poller.state.run);
    });

    this.#run = element(
      "div",
      { className: "graft-live", hidden: true },
      this.#offer.root,
      element("header", {}, this.#name, this.#scores.link, this.#reportLink, toSidebar),
      this.#progress.root,
      this.#buttons.root,
      element(
        "div",
        { className: "graft-text" },
        this.#findings.root,
        this.#scores.root,
        this.#trials.root,
        this.#notes.root,
      ),
      this.#chart.root,
      this.#previews.root,
    );
    this.root.append(element("div", { className: "graft-run" }, this.#experts, this.#message, this.#run));
    this.root.dataset.captureWheel = "true"; // the Vue renderer then lets its text scroll, once it has the focus
  }

  startPolling() {
    this.#timer ??= setInterval(() => this.#refresh(), POLL_INTERVAL_MS);
    setTimeout(() => this.#refresh()); // by then a node that is being loaded has its widgets' values
  }

  stopPolling() {
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#chart.destroy();
  }

  async #refresh() {
    if (this.#timer === undefined) return;
    const hasExperts = this.#owner.hasExperts();
    this.#experts.hidden = !hasExperts;
    const expert = hasExperts ? { expert: this.#experts.value } : {};
    if (!(await this.#poller.poll({ ...this.#owner.query(), ...expert }))) return;

    const message = this.#insteadOfTheRun();
    this.#message.textContent = message;
    this.#message.hidden = !message;
    this.#run.hidden = Boolean(message);
    if (!message && this.#poller.state) this.#show(this.#poller.state);
  }

  /** Empty if the run's state is current. */
  #insteadOfTheRun() {
    const { state, anyOpen, isOffline } = this.#poller;
    if (isOffline) return "ComfyUI is not answering.";
    if (this.#owner.isExecuting() && !anyOpen) return "Preparing: loading the model and planning memory.";
    return state ? "" : "No run under this name yet.";
  }

  /** @param {RunState} state */
  #show(state) {
    this.#name.textContent = state.run;
    this.#name.title = state.run;
    this.#reportLink.href = fileUrl("report", { run: state.run });
    this.#offer.show(state);
    this.#progress.show(state);
    this.#findings.show(state);
    this.#scores.show(state);
    this.#notes.show(state.records);
    this.#trials.show(state);
    this.#buttons.show(state);
    this.#chart.root.hidden = state.step === 0;
    this.#chart.show(state.records);
    this.#previews.show(state.run, state.records);
  }

  /** @param {Command} command */
  async #send(command) {
    const { state } = this.#poller;
    if (!state) return;
    // A refusal means that the run has just ended, which the refresh shows.
    await Promise.allSettled([sendCommand(state.run, command)]);
    await this.#refresh();
  }
}
