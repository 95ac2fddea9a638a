// Names a new dataset, and asks the user if the drop has no name of its own, or one that is in use.

import { fetchTarget } from "../host/upload-routes.js";
import { openDialog } from "../views/dialog.js";
import { button, element } from "../views/dom.js";

/**
 * A new dataset is named after the one folder or zip that was dropped.
 * @param {string[]} paths Of the dropped files.
 * @param {string} [suggestion] For loose files.
 * @returns {Promise<string | null>} Null if the user cancels.
 */
export async function nameNewDataset(paths, suggestion = "") {
  const name = ownName(paths);
  if (!name) return askForName(suggestion);
  const isFree = await fetchTarget(name).then(
    ({ exists }) => !exists,
    () => false,
  );
  return isFree ? name : askForName(name);
}

/** @param {string[]} paths */
function ownName(paths) {
  const [first = ""] = paths;
  const [top = ""] = first.split("/");
  if (paths.every((path) => path.startsWith(`${top}/`))) return top;
  return paths.length === 1 && /\.zip$/i.test(first) ? first.slice(0, -".zip".length) : "";
}

/**
 * @param {string} suggestion
 * @returns {Promise<string | null>}
 */
function askForName(suggestion) {
  const input = element("input", { type: "text", value: suggestion, ariaLabel: "Name", placeholder: "my_subject" });
  const hint = element("p", { className: "graft-muted", role: "status" });
  const confirm = button("Create", submit, { kind: "primary" });
  const dialog = openDialog({
    title: "Name the dataset",
    content: [element("div", { className: "graft-naming" }, input, hint)],
    actions: [button("Cancel", () => dialog.close()), confirm],
  });

  /** @returns {Promise<boolean>} Whether the name can be used. */
  async function check() {
    const name = input.value.trim();
    const { label, text, isUsable } = await judge(name);
    if (name !== input.value.trim()) return false; // the user has typed on
    confirm.textContent = label;
    confirm.disabled = !isUsable;
    hint.textContent = text;
    return isUsable;
  }

  async function submit() {
    if (await check()) dialog.close(input.value.trim());
  }

  input.oninput = check;
  input.onkeydown = (event) => (event.key === "Enter" && !event.isComposing ? submit() : undefined);
  input.focus();
  input.select();
  void check();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue || null)));
}

/** @param {string} name */
async function judge(name) {
  const creating = { label: "Create", text: "It will be a folder in ComfyUI's datasets folder.", isUsable: true };
  if (!name) return { ...creating, isUsable: false };
  try {
    const { folder, exists } = await fetchTarget(name);
    const text = `${folder} exists. Add to it, or type another name for a new dataset.`;
    return exists ? { label: "Add to it", text, isUsable: true } : creating;
  } catch (error) {
    return { ...creating, text: error instanceof Error ? error.message : String(error), isUsable: false };
  }
}
