// Lists a new adapter in Load LoRA and every other list of files at once, as the R key would.

import { api, app } from "../host/comfyui.js";

/** @type {Set<string>} The LoRA files that the editor's lists were last made with. */
let listed = new Set();

app.registerExtension({
  name: "graft.new-adapters",
  beforeRegisterNodeDef(_, { name, input }) {
    if (name !== "GraftAdapterSettings") return;
    const [, options] = input?.optional?.continue_from ?? [];
    listed = new Set(/** @type {{ options?: string[] } | undefined} */ (options)?.options);
  },
  setup() {
    api.addEventListener("executed", ({ detail }) => {
      if (String(detail.output?.text).includes("loras/")) void listNewFiles();
    });
    // Only the window that queued a job hears of its nodes, and a cancelled job may have saved one expert's adapter.
    api.addEventListener("status", listNewFiles);
  },
});

/** Making the lists again takes seconds where many packs are installed, so it waits for a file that they lack. */
async function listNewFiles() {
  const response = await api.fetchApi("/models/loras").catch(() => null);
  /** @type {string[]} */
  const files = response?.ok ? await response.json() : [];
  if (files.every((file) => listed.has(file))) return;
  listed = new Set(files);
  // Older editors have only the function behind the R key, which also shows two messages.
  await (app.reloadNodeDefs ?? app.refreshComboInNodes).call(app);
}
