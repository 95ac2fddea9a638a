// The length of a clip or an audio file, with two handles that trim it, and the spans that are trained on.

/** @import { Span } from "./types.js" */
import { element, redraw } from "../views/dom.js";
import { clamp, drag, percent } from "./drag.js";
import { runKey } from "./keys.js";

/** In seconds. It is also the least length, and a clip has its frame's length instead. */
const AUDIO_STEP = 0.1;

export class Timeline {
  #kept = element("div", { className: "graft-timeline-kept" });
  #spans = element("div", { className: "graft-timeline-spans" });
  #playhead = element("div", { className: "graft-playhead", hidden: true });
  #handles = [this.#handle(0, "Start"), this.#handle(1, "End")];
  track = element("div", { className: "graft-timeline-track" }, this.#kept);
  root = element("div", { className: "graft-timeline" }, this.track, this.#spans, this.#playhead, ...this.#handles);
  summary = element("span", { className: "graft-muted" });
  /** @type {Span} */
  trim = [0, 0];

  #seconds = 0;
  #step = AUDIO_STEP;
  /** Whether the user is changing it, and has not let go yet. */
  #isChanging = false;
  #listener;

  /** @param {{ onSeek: (time: number) => void, onChange: (trim: Span) => void }} listener */
  constructor(listener) {
    this.#listener = listener;
  }

  /**
   * @param {Span | null | undefined} trim
   * @param {{ seconds: number, fps: number, spans: Span[] }} details
   */
  show(trim, { seconds, fps, spans }) {
    this.#seconds = seconds;
    this.#step = fps ? 1 / fps : AUDIO_STEP;
    redraw(this.#spans, [spans, seconds], () => spans.map((span) => this.#trainedSpan(span)));
    if (!this.#isChanging) this.#draw(trim ?? [0, seconds]);
  }

  /** @param {number | null} time */
  showPlayhead(time) {
    this.#playhead.hidden = time === null;
    this.#playhead.style.left = percent((time ?? 0) / this.#seconds);
  }

  /**
   * @param {0 | 1} end
   * @param {string} label
   */
  #handle(end, label) {
    const handle = element("div", { role: "slider", ariaLabel: label, ariaValueMin: "0", tabIndex: 0 });
    handle.onpointerdown = (press) => {
      const start = this.trim[end];
      /** @param {number} dx */
      const follow = (dx) => this.#move(end, start + dx * this.#seconds);
      drag(press, this.track, follow, () => this.#commit());
    };

    /** @param {number} seconds */
    const moveBy = (seconds) => () => this.#move(end, this.trim[end] + seconds);
    handle.onkeydown = (event) =>
      runKey(event, {
        ArrowLeft: moveBy(-this.#step),
        ArrowRight: moveBy(this.#step),
        "Shift+ArrowLeft": moveBy(-1),
        "Shift+ArrowRight": moveBy(1),
        Home: moveBy(-Infinity),
        End: moveBy(Infinity),
      });
    handle.onkeyup = ({ key }) => key !== "Shift" && this.#commit();
    handle.onblur = () => this.#commit();
    handle.onfocus = () => this.#seek(end);
    return handle;
  }

  /**
   * @param {0 | 1} end
   * @param {number} time
   */
  #move(end, time) {
    const [start, stop] = this.trim;
    const onStep = Math.round(time / this.#step) * this.#step;
    /** @type {Span} */
    const trim = [start, stop];
    trim[end] = end === 0 ? clamp(onStep, 0, stop - this.#step) : clamp(onStep, start + this.#step, this.#seconds);
    if (trim[end] === this.trim[end]) return;
    this.#isChanging = true;
    this.#draw(trim);
    this.#seek(end);
  }

  /**
   * The end's frame is the last one that is kept.
   * @param {0 | 1} end
   */
  #seek(end) {
    this.#listener.onSeek(end === 0 ? this.trim[0] : Math.max(0, this.trim[1] - this.#step));
  }

  #commit() {
    if (!this.#isChanging) return;
    this.#isChanging = false;
    this.#listener.onChange(this.trim);
  }

  /** @param {Span} trim */
  #draw(trim) {
    this.trim = trim;
    this.#cover(this.#kept, trim);
    this.summary.textContent = `${formatSpan(trim)} of ${this.#seconds.toFixed(2)} s`;
    for (const [end, handle] of this.#handles.entries()) {
      const time = trim[end] ?? 0;
      handle.style.left = percent(time / this.#seconds);
      handle.ariaValueNow = time.toFixed(2);
      handle.ariaValueMax = this.#seconds.toFixed(2);
    }
  }

  /** @param {Span} span */
  #trainedSpan(span) {
    const shown = element("div", { title: `Trained on: ${formatSpan(span)}` });
    this.#cover(shown, span);
    return shown;
  }

  /**
   * @param {HTMLElement} shown
   * @param {Span} span
   */
  #cover(shown, [start, end]) {
    shown.style.left = percent(start / this.#seconds);
    shown.style.width = percent((end - start) / this.#seconds);
  }
}

/** @param {Span} span */
export function formatSpan([start, end]) {
  return `${start.toFixed(2)} – ${end.toFixed(2)} s`;
}
