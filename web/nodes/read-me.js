// Enlarges the text of the notes in Graft's templates. The editor draws notes at 10 px, and templates open zoomed out.

import { app } from "../host/comfyui.js";
import { IS_READ_ME } from "../recipes/layout.js";

const PROPERTY = "--comfy-textarea-font-size";

// The Vue renderer makes its nodes' elements anew as it likes, so they are reached by a rule.
const vueRules = document.createElement("style");

app.registerExtension({
  name: "graft.read-me",
  afterConfigureGraph() {
    const notes = app.rootGraph.nodes.filter((node) => node.properties[IS_READ_ME]);
    for (const widget of notes.flatMap((note) => note.widgets ?? [])) {
      /** @type {{ element?: HTMLElement }} */ (widget).element?.style.setProperty(PROPERTY, "16px");
    }
    const rules = notes.map(({ id }) => `.lg-node[data-node-id="${CSS.escape(String(id))}"] { ${PROPERTY}: 15px; }`);
    vueRules.textContent = rules.join("\n");
    document.head.append(vueRules);
  },
});
