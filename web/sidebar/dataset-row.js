// One dataset in the sidebar's list.

/** @import { DatasetEntry } from "../host/upload-routes.js" */
import { openDataset } from "../datasets/in-graph.js";
import { acceptDrops } from "../datasets/upload.js";
import { useDataset } from "../graph/actions.js";
import { coverUrl } from "../host/upload-routes.js";
import { element, iconButton } from "../views/dom.js";
import { formatAmount } from "../views/format.js";
import { thumbnail } from "./thumbnail.js";

/**
 * `isExpanded` is null if it has nothing to unfold.
 * @typedef {{ entry: DatasetEntry, depth: number, isExpanded: boolean | null }} Row
 */

/**
 * @param {Row} row
 * @param {() => void} onToggle
 * @param {() => void} onUploaded
 */
export function datasetRow({ entry, depth, isExpanded }, onToggle, onUploaded) {
  const { folder } = entry;
  const picture = thumbnail(entry.cover && coverUrl(entry), entry.is_file ? "file" : "folder");
  const text = element(
    "span",
    { className: "graft-row-text" },
    element("b", { textContent: depth > 0 ? folder.slice(folder.lastIndexOf("/") + 1) : folder }),
    element("span", { className: "graft-muted", textContent: contents(entry) }),
  );
  const opener = element(
    "button",
    { type: "button", title: folder, onclick: () => openDataset(folder) },
    element("span", { className: "graft-thumbnail" }, picture),
    text,
  );

  const root = element("li", { className: "graft-row" }, opener);
  root.style.setProperty("--graft-depth", String(depth));
  if (isExpanded !== null) {
    const toggle = iconButton(isExpanded ? "chevron-down" : "chevron-right", "What is inside", onToggle);
    root.append(Object.assign(toggle, { ariaExpanded: String(isExpanded) }));
  }
  root.append(iconButton("sign-in", "Use in the graph", () => useDataset(folder)));
  acceptDrops(root, () => folder, onUploaded);
  return root;
}

/**
 * For example "20 pictures · 3 clips".
 * @param {DatasetEntry} entry
 */
function contents({ counts, is_file, is_partial }) {
  if (is_file) return "Dataset file";
  const amounts = Object.entries(counts).map(([noun, count]) => formatAmount(count, noun));
  return (is_partial ? "Over " : "") + (amounts.join(" · ") || "Dataset files");
}
