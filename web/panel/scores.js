// What a run's scores say, on the panel. The table and its pictures open in a dialog.

/** @import { RunStatus, Verdict } from "../views/types.js" */
import { fetchDetails, previewUrl } from "../host/routes.js";
import { openDialog } from "../views/dialog.js";
import { element, linkButton } from "../views/dom.js";
import { ScoresView, TITLES } from "../views/scores.js";

export class PanelScores {
  root = element("div", { hidden: true });
  link = linkButton("Scores", () => this.#open());
  #view = new ScoresView(previewUrl);
  /** The run and its revision when the scores were fetched, as JSON. */
  #fetchedKey = "";
  #run = "";

  /** @param {RunStatus} status */
  async show({ run, revision, has_scores }) {
    const key = JSON.stringify([run, revision]);
    if (key === this.#fetchedKey) return;
    this.#fetchedKey = key;
    if (!has_scores) return this.#draw(run, []);

    const details = await fetchDetails(run).catch(() => null);
    if (key !== this.#fetchedKey) return;
    if (details) this.#draw(run, details.scores);
    else this.#fetchedKey = ""; // so that the next poll tries again
  }

  /**
   * @param {string} run
   * @param {Verdict[]} verdicts
   */
  #draw(run, verdicts) {
    this.#run = run;
    this.root.hidden = verdicts.length === 0;
    this.link.hidden = verdicts.length === 0;
    const lines = verdicts.map(({ kind, findings }) => `${TITLES[kind]}: ${findings.join(" ")}`);
    this.root.replaceChildren(...lines.map((line) => element("p", { textContent: line })));
    this.#view.show(run, verdicts);
  }

  #open() {
    openDialog({ title: `Scores of ${this.#run}`, content: [this.#view.root], large: true });
  }
}
