// Searches captions, and reads and edits their tags. An edit leaves the rest of the text as it is written.

/** @import { CaptionEdits, Entry } from "./types.js" */

// Chinese, Japanese and Thai put no spaces between words, so a neighbour in them does not show that a word goes on.
const WORD_CHARACTER = String.raw`(?![\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Thai}])[\p{L}\p{M}\p{N}]`;
const LINE = /[^\r\n]+/g;

/**
 * Matches the text literally.
 * @param {string} text
 * @param {{ matchCase?: boolean, wholeWord?: boolean }} [how]
 */
export function literalPattern(text, { matchCase = false, wholeWord = false } = {}) {
  let source = text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  if (wholeWord && new RegExp(`^${WORD_CHARACTER}`, "u").test(text)) source = `(?<!${WORD_CHARACTER})${source}`;
  if (wholeWord && new RegExp(`${WORD_CHARACTER}$`, "u").test(text)) source = `${source}(?!${WORD_CHARACTER})`;
  return new RegExp(source, matchCase ? "gu" : "giu");
}

/**
 * What training puts in front of the written caption, such as "ohwx, ".
 * @param {Entry} entry
 */
export function addedPrefix({ text, trained }) {
  return text && trained?.endsWith(text) ? trained.slice(0, -text.length) : "";
}

/**
 * The parts between commas and line breaks, each once.
 * @param {string} text
 */
export function tagsOf(text) {
  const tags = new Set(text.split(/[,\n]/).map((tag) => tag.trim()));
  tags.delete("");
  return tags;
}

/**
 * Puts the tag at the end of each caption in the text that lacks it.
 * @param {string} text
 * @param {string} tag
 * @param {unknown} captionLines Load Dataset's `caption_lines`, which says what several lines are.
 */
export function withTag(text, tag, captionLines) {
  /** @param {string} caption */
  function append(caption) {
    if (!caption.trim() || tagsOf(caption).has(tag)) return caption;
    const body = caption.trimEnd();
    const separator = body.endsWith(",") ? " " : ", ";
    return body + separator + tag + caption.slice(body.length);
  }

  if (!text.trim()) return tag;
  if (captionLines === "each") return text.replace(LINE, append);
  if (captionLines === "first") return text.replace(/\S[^\r\n]*/, append);
  return append(text);
}

/**
 * @param {string} text
 * @param {string} tag
 */
export function withoutTag(text, tag) {
  return text.replace(LINE, (line) => {
    const parts = line.split(",");
    const kept = parts.filter((part) => part.trim() !== tag).join(",");
    return parts[0]?.trim() === tag ? kept.trimStart() : kept;
  });
}

/**
 * An edit for each caption that `rewrite` changes, and that may be edited.
 * @param {Entry[]} entries
 * @param {(text: string) => string} rewrite
 * @returns {CaptionEdits["edits"]}
 */
export function editsOf(entries, rewrite) {
  return entries
    .filter(({ locked }) => !locked)
    .map(({ id, text = "" }) => ({ id, was: text, text: rewrite(text) }))
    .filter(({ was, text }) => text !== was);
}
