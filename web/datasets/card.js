// An upload's progress and then its summary, in a corner of the window and above all else.

/** @import { Outcome } from "../host/upload-routes.js" */
import { button, element, iconButton } from "../views/dom.js";
import { needsReading, summary } from "./summary.js";

const SHOWN_MS = 8000; // a summary with nothing to read in it
const RAISE_INTERVAL_MS = 200;

const cards = element("div");
const stack = element("div", { className: "graft graft-uploads", popover: "manual" }, cards);
/** @type {number | undefined} */
let raising;

export class UploadCard {
  #controller = new AbortController();
  /** Aborted by Cancel. */
  signal = this.#controller.signal;
  #title = element("h3", { textContent: "Upload" });
  #bar = element("progress", { ariaLabel: "Upload" });
  #status = element("span", { className: "graft-muted" });
  #cancel = button("Cancel", () => this.#onCancel());
  #header = element("header", {}, this.#title);
  #body = element("div", {}, this.#bar, element("footer", {}, this.#status, this.#cancel));
  #root = element("section", { className: "graft-upload" }, this.#header, this.#body);
  /** @param {Event} event */
  #confirmLeaving = (event) => event.preventDefault();

  constructor() {
    cards.append(this.#root);
    raise();
    raising ??= setInterval(raise, RAISE_INTERVAL_MS);
    window.addEventListener("beforeunload", this.#confirmLeaving);
  }

  /** @param {string} folder */
  showTarget(folder) {
    this.#title.textContent = `Uploading to ${folder}`;
    this.#root.hidden = false;
  }

  hide() {
    this.#root.hidden = true;
  }

  /**
   * @param {string} text
   * @param {number} [share] From 0 to 1, if it is known.
   */
  showProgress(text, share) {
    this.#status.textContent = text;
    if (share === undefined) this.#bar.removeAttribute("value");
    else this.#bar.value = share;
  }

  /** @param {Outcome} outcome */
  showOutcome(outcome) {
    this.#end(outcome.folder, summary(outcome), "status");
    if (!needsReading(outcome)) setTimeout(() => this.close(), SHOWN_MS);
  }

  /** @param {string} message */
  showError(message) {
    this.#end("The upload failed", [element("p", { textContent: message })], "alert");
  }

  close() {
    window.removeEventListener("beforeunload", this.#confirmLeaving);
    this.#root.remove();
    if (cards.childElementCount > 0) return;
    clearInterval(raising);
    raising = undefined;
    stack.remove();
  }

  #onCancel() {
    this.#cancel.disabled = true;
    this.#controller.abort();
  }

  /**
   * @param {string} title
   * @param {Node[]} content
   * @param {"status" | "alert"} role
   */
  #end(title, content, role) {
    window.removeEventListener("beforeunload", this.#confirmLeaving);
    this.#root.hidden = false;
    this.#title.textContent = title;
    this.#header.append(iconButton("times", "Dismiss", () => this.close()));
    this.#body.role = role;
    this.#body.replaceChildren(...content);
  }
}

/** All outside a modal dialog, such as the gallery, is deaf to clicks. So the cards move into whichever is on top. */
function raise() {
  const top = [...document.querySelectorAll("dialog:modal")].at(-1) ?? document.body;
  if (stack.parentElement !== top) top.append(stack);
  stack.togglePopover(true);
}
