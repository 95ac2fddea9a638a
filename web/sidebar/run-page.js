// One run in the sidebar, with all that can be done with it.

/** @import { Checkpoint, Command, RunDetails, RunState } from "../views/types.js" */
import { continueFrom, exportCheckpoint, openWorkflow, useCheckpoint } from "../graph/actions.js";
import { fetchDetails, fetchWorkflow, previewUrl, sendCommand } from "../host/routes.js";
import { CommandButtons } from "../panel/buttons.js";
import { RunPoller } from "../panel/run-poller.js";
import { button, element, iconButton, linkButton, redraw } from "../views/dom.js";
import { RunView, section } from "../views/run.js";
import { downloadAdapter, downloadReport, downloadToken } from "./downloads.js";
import { reportingErrors } from "./errors.js";
import { StorageView } from "./storage.js";

export class RunPage {
  root = element("div", { className: "graft-page" });
  #poller = new RunPoller();
  #message = element("p", { className: "graft-message", textContent: "Loading…" });
  #commands = new CommandButtons((command) => this.#send(command));
  #actions = element("div", { className: "graft-run-actions" });
  /** @type {RunDetails | null} */
  #details = null;
  /**
   * The run's revision when its details were fetched.
   * @type {number | undefined}
   */
  #revision;
  #run;
  #view;
  #storage;

  /**
   * @param {string} run
   * @param {{ showList: () => void, showRun: (run: string) => void }} navigation
   */
  constructor(run, { showList, showRun }) {
    this.#run = run;
    this.#storage = new StorageView(() => this.enter(), showList);
    this.#view = new RunView({
      previewUrl,
      controls: [this.#commands.root, this.#actions],
      checkpointActions: (checkpoint) => this.#checkpointActions(checkpoint),
      runLink: (other) => linkButton(other, () => showRun(other)),
    });
    this.#view.root.append(section("On disk", this.#storage.root));
    this.#view.root.hidden = true;

    const back = iconButton("arrow-left", "All runs", showList);
    this.root.append(
      element("header", {}, back, element("h2", { textContent: run, title: run })),
      element("div", { className: "graft-scroller" }, this.#message, this.#view.root),
    );
  }

  enter() {
    this.#poller.expire();
    this.refresh();
  }

  leave() {
    this.#view.destroy();
  }

  async refresh() {
    if (!(await this.#poller.poll({ run: this.#run }))) return;
    const { state, isOffline } = this.#poller;
    const isCurrent = state !== null && !isOffline;
    if (isCurrent && state.revision !== this.#revision) await this.#fetchDetails(state);

    this.#message.textContent = isOffline ? "ComfyUI is not answering." : "This run has been deleted.";
    this.#message.hidden = isCurrent;
    this.#view.root.hidden = !isCurrent;
    if (!isCurrent) return;
    this.#view.show(state, this.#details);
    this.#commands.show(state);
    this.#storage.show(state, this.#details);
    this.#showActions(this.#details);
  }

  /**
   * If they cannot be read, the rest of the page is still shown, and the next poll tries again.
   * @param {RunState} state
   */
  async #fetchDetails({ state, revision }) {
    this.#details = state === "damaged" ? null : await fetchDetails(this.#run).catch(() => null);
    this.#revision = this.#details ? revision : undefined;
  }

  /** @param {RunDetails | null} details */
  #showActions(details) {
    this.#actions.hidden = !details;
    if (!details) return;
    const run = this.#run;
    const file = details.adapters.at(-1);
    redraw(this.#actions, [file, details.has_workflow], () => {
      const adapter = button("Adapter", () => file && downloadAdapter(run, { file }), { icon: "download" });
      adapter.disabled = !file;
      adapter.title = file ? `Download ${file}` : "It has no finished adapter. Each checkpoint can be downloaded.";

      const report = button("Report", () => downloadReport(run), { icon: "file" });
      const reopen = () => this.#withWorkflow((saved) => openWorkflow(run, saved));
      const workflow = button("Workflow", reopen, { icon: "sitemap" });
      workflow.disabled = !details.has_workflow;
      workflow.title = "Open the workflow that made this run";

      const row = element("div", { className: "graft-actions" }, adapter, report, workflow);
      const reason = "Its workflow was not saved, so it cannot be reopened. Graft 0.1.0 saved none.";
      return details.has_workflow ? [row] : [row, element("p", { className: "graft-muted", textContent: reason })];
    });
  }

  /** @param {Checkpoint} checkpoint */
  #checkpointActions({ step, has_embedding }) {
    const run = this.#run;
    const goOn = () => this.#withWorkflow((saved) => continueFrom(run, step, saved));
    return [
      button("Use in graph", () => useCheckpoint(run, step), { icon: "plus", kind: "primary" }),
      button("Continue", goOn, { icon: "play" }),
      button("Export", () => exportCheckpoint(run, step), { icon: "file-export" }),
      button("Download", () => downloadAdapter(run, { step }), { icon: "download" }),
      ...(has_embedding ? [button("Download token", () => downloadToken(run, step), { icon: "download" })] : []),
    ];
  }

  /** @param {(saved: Parameters<typeof openWorkflow>[1]) => Promise<void>} action */
  #withWorkflow(action) {
    reportingErrors("The run's workflow cannot be read", async () => action(await fetchWorkflow(this.#run)));
  }

  /** @param {Command} command */
  async #send(command) {
    await reportingErrors("The run did not get this", () => sendCommand(this.#run, command));
    await this.refresh();
  }
}
