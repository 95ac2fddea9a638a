// Plays the part of a clip or an audio file that its trim keeps.

/** @import { Timeline } from "./timeline.js" */
import { button, element } from "../views/dom.js";

export class Player {
  /** It plays audio files too, and is only shown while it plays. */
  video = element("video", { preload: "none", playsInline: true, hidden: true });
  #play = button("Play", () => this.#start(), { icon: "play" });
  #stop = button("Stop", () => this.stop(), { icon: "stop" });
  #failure = element("span", { textContent: "This browser cannot play it.", hidden: true });
  controls = [this.#play, this.#stop, this.#failure];
  #timeline;
  #url;

  /**
   * @param {string} url
   * @param {Timeline} timeline
   */
  constructor(url, timeline) {
    this.#url = url;
    this.#timeline = timeline;
    this.#showPlaying(false);
    this.video.onplaying = () => this.#follow();
    this.video.onerror = () => {
      this.stop();
      this.#failure.hidden = false;
    };
  }

  /** Also lets go of the file. */
  stop() {
    this.video.removeAttribute("src");
    this.video.load();
    this.#showPlaying(false);
    this.#timeline.showPlayhead(null);
  }

  #start() {
    this.video.src = this.#url;
    this.video.currentTime = this.#timeline.trim[0];
    this.video.autoplay = true;
    this.#showPlaying(true);
  }

  #follow() {
    if (this.video.hidden) return;
    if (this.video.paused || this.video.currentTime >= this.#timeline.trim[1]) return this.stop();
    this.#timeline.showPlayhead(this.video.currentTime);
    requestAnimationFrame(() => this.#follow());
  }

  /** @param {boolean} isPlaying */
  #showPlaying(isPlaying) {
    this.video.hidden = !isPlaying;
    this.#play.hidden = isPlaying;
    this.#stop.hidden = !isPlaying;
  }
}
