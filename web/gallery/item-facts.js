// What the item view says beside the picture: what is trained on, the controls and the extra crops.

/** @import { Finding, Highlights } from "./labels.js" */
/** @import { Store } from "./store.js" */
/** @import { Details, Entry } from "./types.js" */
import { element, iconButton } from "../views/dom.js";
import { formatCount } from "../views/format.js";
import { highlighted } from "./labels.js";
import { formatSpan } from "./timeline.js";

/**
 * @param {Store} store
 * @param {Entry} entry
 * @param {Details} details
 * @param {Finding[]} findings
 * @param {Highlights} highlights
 */
export function itemFacts(store, entry, details, findings, highlights) {
  const problems = findings.map(({ heading, clause }) => (clause ? `${heading}: ${clause}` : heading));
  const problemLines = problems.map((problem) => element("p", { textContent: problem }));
  const texts = details.captions.map((text) => trainedText(text, highlights));
  return [
    ...section("Read-only", entry.locked ? [element("p", { textContent: entry.locked })] : []),
    ...section("Trains on", texts),
    ...section("Findings", problemLines),
    ...section("Extra crops", extraCrops(store, entry)),
    ...section("Controls", controls(store, entry)),
    ...section("Details", [measurements(entry, details)]),
  ];
}

/**
 * Nothing, if it has no content.
 * @param {string} heading
 * @param {Node[]} content
 */
function section(heading, content) {
  if (content.length === 0) return [];
  return [element("section", { ariaLabel: heading }, element("h4", { textContent: heading }), ...content)];
}

/**
 * @param {string} text
 * @param {Highlights} highlights
 */
function trainedText(text, highlights) {
  const content = text ? highlighted(text, highlights) : [element("i", { className: "graft-muted" }, "Empty caption")];
  return element("p", { className: "graft-trained-text", dir: "auto" }, ...content);
}

/**
 * @param {Store} store
 * @param {Entry} entry
 */
function extraCrops(store, entry) {
  const crops = entry.extra_crops ?? [];
  return crops.map(({ caption }, index) => {
    const others = crops.toSpliced(index, 1);
    const remove = () => store.mark(`Remove an extra crop of ${entry.name}`, [entry], { extra_crops: others });
    return element(
      "div",
      { className: "graft-extra-crop-row" },
      element("b", { textContent: String(index + 1) }),
      element("span", { textContent: caption || "With the picture's caption" }),
      iconButton("trash", `Remove extra crop ${index + 1}`, remove),
    );
  });
}

/**
 * @param {Store} store
 * @param {Entry} entry
 */
function controls(store, entry) {
  return Array.from({ length: entry.controls ?? 0 }, (_, index) => {
    const src = store.routes.pictureUrl(entry, "control", { index: String(index) });
    return element("img", { src, alt: `Control ${index + 1}`, draggable: false });
  });
}

/**
 * @param {Entry} entry
 * @param {Details} details
 */
function measurements({ name }, { size, bucket, seconds, fps, spans, repeats }) {
  const rows = {
    File: name,
    Size: size[0] > 0 && size.join("×"),
    Length: seconds > 0 && `${seconds.toFixed(2)} s`,
    "Frame rate": fps > 0 && `${Number(fps.toFixed(2))} fps`,
    Bucket: bucket,
    "Trained on": spans.map(formatSpan).join(", "),
    Repeats: repeats > 0 && formatCount(repeats),
  };
  const cells = Object.entries(rows).flatMap(([term, value]) =>
    value ? [element("dt", { textContent: term }), element("dd", { textContent: value })] : [],
  );
  return element("dl", {}, ...cells);
}
