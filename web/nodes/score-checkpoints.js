// Shows the scores on Score Checkpoints, once it has run.

/** @import { GraphNode } from "../host/types.js" */
/** @import { Verdict } from "../views/types.js" */
import { app } from "../host/comfyui.js";
import { addDisplayWidget, forNodeType, onOutput } from "../host/nodes.js";
import { previewUrl } from "../host/routes.js";
import { element } from "../views/dom.js";
import { ScoresView } from "../views/scores.js";

const MIN_WIDTH = 520; // for two samples in a row, each with its training picture
const MIN_HEIGHT = 520;

app.registerExtension({
  name: "graft.score",
  nodeCreated: forNodeType("GraftScoreCheckpoints", addScores),
});

/** @param {GraphNode} node */
function addScores(node) {
  const content = element("div", { className: "graft-run" });
  const root = element("div", { className: "graft graft-panel", tabIndex: -1 }, content);
  root.dataset.captureWheel = "true"; // the Vue renderer then lets it scroll, once it has the focus

  onOutput(node, (output) => {
    const scored = /** @type {{ run: string, verdict: Verdict }[]} */ (output.scored ?? []);
    if (scored.length === 0) return;
    const tables = scored.flatMap(({ run, verdict }) => {
      const view = new ScoresView(previewUrl);
      view.show(run, [verdict]);
      return [element("b", { textContent: run }), view.root];
    });
    content.replaceChildren(element("p", {}, "Winner: ", element("b", {}, output.text?.[0] ?? "")), ...tables);

    if (node.widgets?.some(({ name }) => name === "table")) return;
    addDisplayWidget(node, root, { name: "table", type: "graft-scores", minWidth: MIN_WIDTH, minHeight: MIN_HEIGHT });
  });
}
