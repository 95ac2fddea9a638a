// Adapter Settings shows only the inputs that the algorithm of the Train LoRA after it uses.

import { app } from "../../scripts/app.js";

function refresh(node, inputs) {
  const after = node.getOutputNodes(0) ?? [];
  const choice = (target) => target.widgets?.find((widget) => widget.name === "algorithm")?.value;
  const linked = (target) => target.inputs.some((input) => input.name === "algorithm" && input.link != null);
  const continues = node.widgets.find((widget) => widget.name === "continue_from").value !== "none";
  const known = after.length && !continues && after.every((target) => choice(target) && !linked(target));
  let changed = false;
  for (const widget of node.widgets) {
    const users = inputs[widget.name]?.[1].algorithms;
    const hidden = Boolean(known && users && !after.some((target) => users.includes(choice(target))));
    changed ||= hidden !== Boolean(widget.hidden);
    widget.hidden = hidden;
    (widget._state ?? widget).options.hidden = hidden; // the Vue renderer watches the widget's state
  }
  if (changed) {
    node.setSize([node.size[0], node.computeSize()[1]]);
    node.setDirtyCanvas(true, true);
  }
}

app.registerExtension({
  name: "graft.settings",

  setup() {
    setInterval(() => {
      for (const node of app.canvas.graph?.nodes ?? []) {
        if (node.comfyClass === "GraftAdapterSettings") refresh(node, node.constructor.nodeData.input.optional);
      }
    }, 300);
  },
});
