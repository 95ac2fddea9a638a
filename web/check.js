// Shows Check Installation's report on the node, with a button that copies it.

import { app } from "../../scripts/app.js";
import { element } from "./view.js";

app.registerExtension({
  name: "graft.check",

  nodeCreated(node) {
    if (node.comfyClass !== "GraftCheckInstallation") return;
    const report = element("textarea", { readOnly: true, placeholder: "Press Run. The report appears here." });
    const button = element("button", { textContent: "Copy report", disabled: true });
    button.onclick = () => {
      // Unlike navigator.clipboard, this also works on a rented machine's plain HTTP.
      report.select();
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    };
    const root = element("div", { className: "graft-check" }, report, element("div", { className: "graft-buttons" }, button));
    const widget = node.addDOMWidget("report", "graft-check", root, { serialize: false, getMinHeight: () => 380 });
    widget.serialize = false;
    node.setSize([Math.max(node.size[0], 620), node.computeSize()[1]]);

    const show = (output) => {
      if (!output?.text) return;
      report.value = output.text[0];
      button.disabled = false;
      button.textContent = "Copy report";
    };
    const { onExecuted, onGraphConfigured } = node;
    node.onExecuted = function (output, ...rest) {
      show(output);
      return onExecuted?.call(this, output, ...rest);
    };
    // After a switch of tabs the node is made anew, and the editor restores its outputs just afterwards.
    node.onGraphConfigured = function (...rest) {
      setTimeout(() => show(app.nodeOutputs[node.id]), 300);
      return onGraphConfigured?.apply(this, rest);
    };
  },
});
