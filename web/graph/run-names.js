// How a run's name follows from Train LoRA's `name`.

/**
 * Whether a run is one that this `name` gives: the name itself, or with an expert's ending or a number.
 * @param {string} run
 * @param {unknown} name
 */
export function isRunOf(run, name) {
  if (typeof name !== "string") return false;
  const stem = name
    .trim()
    .replace(/\.safetensors$/, "")
    .replace(/[<>:"/\\|?*]/g, "_")
    .toLowerCase();
  const lower = run.toLowerCase();
  return lower.startsWith(stem) && /^(_(high|low)_noise)?(_\d+)?$/.test(lower.slice(stem.length));
}
