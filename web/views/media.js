// One preview: a picture, a clip or a sound.

/** @import { Preview } from "./types.js" */
import { element } from "./dom.js";

/**
 * What has sound waits to be played. A silent clip is an animated image.
 * @param {Preview} preview
 * @param {string} src
 */
export function previewFigure({ file, prompt }, src) {
  const player = { src, controls: true, preload: /** @type {const} */ ("metadata"), ariaLabel: prompt };
  /** @type {HTMLElement} */
  let media;
  if (file.endsWith(".mp4")) media = element("video", { ...player, playsInline: true });
  else if (file.endsWith(".flac")) media = element("audio", player);
  else media = element("img", { src, alt: prompt, draggable: false });

  const caption = element("figcaption", { textContent: prompt });
  const figure = element("figure", { title: prompt }, media, caption);
  media.addEventListener("error", () => {
    media.replaceWith(element("div", { className: "graft-missing", textContent: "This preview cannot be shown." }));
  });
  return figure;
}

/**
 * Resolves once the pictures can be drawn. Until then the old ones stay, so that nothing flickers.
 * @param {HTMLElement[]} parents
 */
export async function picturesLoaded(parents) {
  const images = parents.flatMap((parent) => [...parent.querySelectorAll("img")]);
  await Promise.allSettled(images.map((image) => image.decode()));
}

/**
 * From now on, starting a player within this element pauses the others there.
 * @param {HTMLElement} parent
 */
export function playOneAtATime(parent) {
  parent.addEventListener("play", (event) => pausePlayers(parent, event.target), { capture: true });
}

/**
 * @param {HTMLElement} parent
 * @param {EventTarget | null} [except]
 */
export function pausePlayers(parent, except = null) {
  for (const player of parent.querySelectorAll("audio, video")) {
    if (player !== except && player instanceof HTMLMediaElement) player.pause();
  }
}
