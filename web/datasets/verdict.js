// Brings a dataset's report out of a subgraph, where nobody would see its problems.

/** @import { Place } from "../host/flat-graph.js" */
/** @import { GraphNode } from "../host/types.js" */
import { toast } from "../host/canvas.js";
import { placeOf, sourceOf } from "../host/flat-graph.js";
import { addCallback, addDisplayWidget, onOutputText } from "../host/nodes.js";
import { openDialog } from "../views/dialog.js";
import { element, linkButton } from "../views/dom.js";

const HEIGHT = 76;

/** @type {WeakMap<GraphNode, HTMLElement>} */
const strips = new WeakMap();

/**
 * While this node is in a subgraph, the node outside that gives it its dataset shows the report's first lines.
 * @param {GraphNode} node
 */
export function showVerdictOutside(node) {
  onOutputText(node, (report) => {
    const outside = sourceOutside(placeOf(node));
    if (outside) showVerdict(outside, report);
  });

  let announced = "";
  addCallback(node, "onExecuted", ({ text }) => {
    const report = String(text?.[0] ?? "");
    const place = placeOf(node);
    // The practice pictures are alike on purpose, and cannot be edited.
    const isPractice = sourceOf(place, "dataset")?.place.node.type === "GraftPracticeModel";
    if (!place.parent || isPractice || !hasProblems(report) || report === announced) return;
    announced = report;
    const where = sourceOutside(place)?.title ?? `${node.title}, in ${place.parent.node.title}`;
    toast("warn", "Check the dataset", `${report.split("\n")[0]} The report is on ${where}.`);
  });
}

/** @param {string} report As dataset/health/report.py writes it. */
function hasProblems(report) {
  return report.startsWith("Problems:");
}

/**
 * @param {Place} place
 * @returns {GraphNode | undefined} Undefined if this place is itself outside.
 */
function sourceOutside(place) {
  const passed = new Set();
  for (let inner = place; inner.parent && !passed.has(inner.node);) {
    passed.add(inner.node);
    const source = sourceOf(inner, "dataset") ?? sourceOf(inner, "items");
    if (!source) return undefined;
    if (!source.place.parent) return source.place.node;
    inner = source.place;
  }
  return undefined;
}

/**
 * @param {GraphNode} node
 * @param {string} report
 */
function showVerdict(node, report) {
  const [summary = "", ...sections] = report.split("\n\n");
  const [verdict = "", totals = ""] = summary.split("\n");
  const read = linkButton("Read the report", () => {
    const text = element("p", { className: "graft-whole-report", textContent: report });
    openDialog({ title: "The dataset's report", content: [text] });
  });
  const strip = stripOn(node);
  strip.classList.toggle("has-problems", hasProblems(report));
  strip.replaceChildren(
    element("b", { textContent: verdict, title: verdict }),
    element("span", { textContent: totals }),
    read,
    element("p", { textContent: `\n${sections.join("\n\n")}` }),
  );
}

/** @param {GraphNode} node */
function stripOn(node) {
  let strip = strips.get(node);
  if (!strip) {
    strip = element("div", { className: "graft graft-verdict" });
    strips.set(node, strip);
    addDisplayWidget(node, strip, { name: "verdict", type: "graft-verdict", minWidth: 300, minHeight: HEIGHT });
  }
  return strip;
}
