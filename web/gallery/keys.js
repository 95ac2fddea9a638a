// Gives keys their commands.

/** @typedef {Record<string, () => void>} Commands By names such as "Enter", "Shift+Tab" and "Ctrl+Shift+Z". */

/**
 * Runs the command of a key, if it has one, and keeps the key from all else.
 * @param {KeyboardEvent} event
 * @param {Commands} commands
 */
export function runKey(event, commands) {
  const command = commands[nameOf(event)];
  if (!command || isComposing(event)) return;
  event.preventDefault();
  event.stopPropagation();
  command();
}

/**
 * Whether the key presses the button or moves the slider that has the focus.
 * @param {KeyboardEvent} event
 */
export function isForControl({ target, key }) {
  if (!(target instanceof Element)) return false;
  if (key === "Enter" || key === " ") return target.matches("button, input");
  return /^(Arrow|Page|Home|End)/.test(key) && target.matches("input[type=range]");
}

/** @param {KeyboardEvent} event */
export function isTyping({ target }) {
  return target instanceof Element && target.matches("textarea, input:not([type=checkbox], [type=range])");
}

/**
 * Whether an input method has the key. Safari ends the composition first, and only tells by the key's code.
 * @param {KeyboardEvent} event
 */
function isComposing(event) {
  return event.isComposing || event.keyCode === 229;
}

/** @param {KeyboardEvent} event */
function nameOf({ key, code, ctrlKey, metaKey, altKey, shiftKey }) {
  // On a layout such as the Russian one, a letter goes by its place on the keyboard.
  const isForeignLetter = /^\P{ASCII}$/u.test(key) && code.startsWith("Key");
  const plain = isForeignLetter ? code.slice(3) : key;
  const name = plain === " " ? "Space" : plain.replace(/^[a-z]$/, (letter) => letter.toUpperCase());
  return [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && "Shift", name].filter(Boolean).join("+");
}
