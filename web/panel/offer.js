// Warns that a change has made a run start from step 0, and offers to go on from a checkpoint instead.

/** @import { Offer, RunStatus } from "../views/types.js" */
import { button, element, iconButton, redraw } from "../views/dom.js";
import { formatCount } from "../views/format.js";

export class OfferBanner {
  root = element("div", { className: "graft-offer", role: "alert", hidden: true });
  #onAccept;
  /** The run for which the user has turned the offer down. */
  #declinedFor = "";

  /** @param {(run: string, step: number) => Promise<void>} onAccept */
  constructor(onAccept) {
    this.#onAccept = onAccept;
  }

  /** @param {RunStatus} status */
  show({ run, offer }) {
    this.root.hidden = !offer || run === this.#declinedFor;
    if (offer) redraw(this.root, [run, offer], () => this.#content(run, offer));
  }

  /**
   * @param {string} run
   * @param {Offer} offer
   */
  #content(run, offer) {
    const reason = offer.changes.length > 0 ? `, because ${offer.changes.join("; ")}` : "";
    const text = `This starts from step ${formatCount(offer.starts_at)}${reason}.`;

    const goOn = async () => {
      accept.disabled = true; // a second click would queue it twice
      await this.#onAccept(offer.run, offer.step);
      accept.disabled = false;
    };
    const accept = button(`Go on from ${offer.run} at step ${formatCount(offer.step)}`, goOn, { kind: "primary" });
    const decline = iconButton("times", "Dismiss", () => {
      this.#declinedFor = run;
      this.root.hidden = true;
    });
    return [element("p", { textContent: text, title: text }), decline, accept];
  }
}
