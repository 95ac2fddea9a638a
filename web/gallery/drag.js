// Follows the pointer while it drags something.

/**
 * @param {PointerEvent} press
 * @param {HTMLElement} area Distances are fractions of its width and height.
 * @param {(dx: number, dy: number) => void} onMove Given the distance from the press.
 * @param {() => void} onRelease
 */
export function drag(press, area, onMove, onRelease) {
  if (press.button !== 0) return;
  const handle = /** @type {HTMLElement} */ (press.target);
  const { width, height } = area.getBoundingClientRect();
  handle.setPointerCapture(press.pointerId);
  handle.onpointermove = ({ clientX, clientY }) => {
    onMove((clientX - press.clientX) / width, (clientY - press.clientY) / height);
  };
  handle.onlostpointercapture = () => {
    handle.onpointermove = null;
    onRelease();
  };
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** @param {number} fraction */
export function percent(fraction) {
  return `${100 * fraction}%`;
}
