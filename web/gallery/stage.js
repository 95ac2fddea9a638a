// One item, large: the whole picture with its crop, and for a clip or an audio file its trim.

/** @import { Store } from "./store.js" */
/** @import { Box, Details, Entry, Marks } from "./types.js" */
import { button, element, redraw } from "../views/dom.js";
import { CropBox, place } from "./crop-box.js";
import { Player } from "./player.js";
import { Timeline } from "./timeline.js";

const CROP_HINT = "Drag the box or its edges. Once it is clicked, arrows move it and Shift+arrows resize it.";

export class Stage {
  #picture = element("img", { alt: "", draggable: false });
  #extraCrops = element("div");
  #frame = element("div", { className: "graft-item-frame" });
  #crop = new CropBox(this.#frame, (crop) => this.#mark("Crop", { crop }));
  #timeline = new Timeline({ onSeek: (time) => this.#seek(time), onChange: (trim) => this.#mark("Trim", { trim }) });
  #showMask = element("input", { type: "checkbox", checked: true, onchange: () => this.#loadPicture() });
  #maskToggle = element("label", {}, this.#showMask, "Show mask");
  #resetCrop = button("Reset crop", () => this.#mark("Reset the crop of", { crop: null }), { icon: "expand" });
  #resetTrim = button("Reset trim", () => this.#mark("Reset the trim of", { trim: null }), { icon: "arrows-h" });
  root = element("div", { className: "graft-item-stage" });

  #store;
  #entry;
  #player;
  /** @type {number | undefined} The second of the clip that is shown. */
  #time;
  #pictureUrl = "";

  /**
   * @param {Store} store
   * @param {Entry} entry
   */
  constructor(store, entry) {
    this.#store = store;
    this.#entry = entry;
    this.#player = new Player(store.routes.mediaUrl(entry), this.#timeline);
    this.#picture.onload = () => this.#loadPicture();
    this.#picture.onerror = () => this.#loadPicture();
    this.root.dataset.kind = entry.kind;

    const tools = element("div", { className: "graft-stage-tools" });
    const spacer = element("span", { className: "graft-spacer" });
    if (entry.kind === "audio") {
      this.#timeline.track.prepend(this.#picture);
      this.root.append(this.#player.video);
    } else {
      this.#frame.append(this.#picture, this.#player.video, this.#crop.shade, this.#extraCrops, this.#crop.root);
      this.root.append(element("div", { className: "graft-frame-room" }, this.#frame));
    }
    if (entry.kind === "picture") {
      tools.append(element("span", { className: "graft-muted", textContent: CROP_HINT }), spacer);
    } else {
      this.root.append(this.#timeline.root);
      tools.append(...this.#player.controls, this.#timeline.summary, spacer, this.#resetTrim);
    }
    if (entry.kind !== "audio") tools.append(this.#maskToggle, this.#resetCrop);
    this.root.append(tools);
  }

  /**
   * @param {Entry} entry
   * @param {Details} details
   */
  show(entry, details) {
    this.#entry = entry;
    const [width, height] = details.size;
    this.#frame.style.setProperty("--graft-aspect", String(width / height || 1));
    this.#crop.show(entry.crop ?? (details.fault ? [0, 0, 1, 1] : details.box));
    this.#timeline.show(entry.trim, details);
    this.#maskToggle.hidden = !entry.has_mask;
    this.#resetCrop.disabled = !entry.crop;
    this.#resetTrim.disabled = !entry.trim;

    const boxes = (entry.extra_crops ?? []).map(({ box }) => box);
    redraw(this.#extraCrops, boxes, () => boxes.map(extraCropOutline));
    if (entry.kind === "video") this.#time ??= this.#timeline.trim[0];
    this.#loadPicture();
  }

  remove() {
    this.#player.stop();
    this.root.remove();
  }

  /**
   * @param {string} verb
   * @param {Marks} marks
   */
  #mark(verb, marks) {
    this.#store.mark(`${verb} ${this.#entry.name}`, [this.#entry], marks);
  }

  /** @param {number} time */
  #seek(time) {
    this.#player.stop();
    if (this.#entry.kind !== "video") return;
    this.#time = time;
    this.#loadPicture();
  }

  /** One at a time, so that dragging a handle does not ask the server for every frame on the way. */
  #loadPicture() {
    const part = this.#entry.has_mask && this.#showMask.checked ? "masked" : "whole";
    const which = this.#time === undefined ? {} : { time: this.#time.toFixed(3) };
    const url = this.#store.routes.pictureUrl(this.#entry, part, which);
    if (url === this.#pictureUrl || !this.#picture.complete) return;
    this.#pictureUrl = url;
    this.#picture.src = url;
  }
}

/**
 * @param {Box} box
 * @param {number} index
 */
function extraCropOutline(box, index) {
  const outline = element("div", { className: "graft-extra-crop" }, element("span", {}, String(index + 1)));
  place(outline, box);
  return outline;
}
