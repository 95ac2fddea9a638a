// The live panel of a run. It asks the server for all that it shows, so it survives a reload of the page.

/** @import { RunQuery } from "../host/routes.js" */
/** @import { Command } from "../views/types.js" */
import { previewUrl, sendCommand } from "../host/routes.js";
import { element } from "../views/dom.js";
import { RunView } from "../views/run.js";
import { CommandButtons } from "./buttons.js";
import { RunPoller } from "./run-poller.js";

const POLL_INTERVAL_MS = 1000;

export class RunPanel {
  #poller = new RunPoller();
  #buttons = new CommandButtons((command) => this.#send(command));
  #view = new RunView({ previewUrl, compact: true, controls: [this.#buttons.root] });
  root = element("div", { className: "graft-panel" }, this.#view.root);
  #currentQuery;
  /** @type {number | undefined} */
  #timer;

  /** @param {() => RunQuery} currentQuery Says which run to show. It is called before each poll. */
  constructor(currentQuery) {
    this.#currentQuery = currentQuery;
  }

  startPolling() {
    this.#timer ??= setInterval(() => this.#refresh(), POLL_INTERVAL_MS);
  }

  stopPolling() {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  async #refresh() {
    const updated = await this.#poller.poll(this.#currentQuery());
    if (!updated) return;
    this.#view.show(this.#poller.state);
    this.#buttons.show(this.#poller.state);
  }

  /** @param {Command} command */
  async #send(command) {
    const { run } = this.#poller.state;
    if (!run) return;
    await sendCommand(run, command);
    await this.#refresh();
  }
}
