// The live panel of a run. It asks the server for all that it shows, so it survives a reload of the page.

/** @import { RunQuery } from "../host/routes.js" */
/** @import { Command } from "../views/types.js" */
import { previewUrl, sendCommand } from "../host/routes.js";
import { element } from "../views/dom.js";
import { RunView } from "../views/run.js";
import { CommandButtons } from "./buttons.js";
import { expertPicker } from "./expert-picker.js";
import { RunPoller } from "./run-poller.js";

const POLL_INTERVAL_MS = 1000;

export class RunPanel {
  #poller = new RunPoller();
  #buttons = new CommandButtons((command) => this.#send(command));
  #experts = expertPicker(() => this.#refresh());
  #view = new RunView({ previewUrl, compact: true, controls: [this.#experts, this.#buttons.root] });
  root = element("div", { className: "graft-panel" }, this.#view.root);
  #currentQuery;
  #hasExperts;
  /** @type {number | undefined} */
  #timer;

  /**
   * Both are called before each poll.
   * @param {() => RunQuery} currentQuery Says which run to show.
   * @param {() => boolean} hasExperts Says whether the node trains two experts, each in a run of its own.
   */
  constructor(currentQuery, hasExperts) {
    this.#currentQuery = currentQuery;
    this.#hasExperts = hasExperts;
  }

  startPolling() {
    this.#timer ??= setInterval(() => this.#refresh(), POLL_INTERVAL_MS);
  }

  stopPolling() {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  async #refresh() {
    const hasExperts = this.#hasExperts();
    this.#experts.hidden = !hasExperts;
    const expert = hasExperts ? { expert: this.#experts.value } : {};
    const updated = await this.#poller.poll({ ...this.#currentQuery(), ...expert });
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
