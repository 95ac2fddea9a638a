// A run's scores: a row for each step, which opens to show each sample beside the nearest training picture.

/** @import { PreviewUrl, ScoredSample, Standing, Verdict } from "./types.js" */
import { openDialog } from "./dialog.js";
import { element, iconButton, redraw } from "./dom.js";
import { formatCount } from "./format.js";
import { previewFigure } from "./media.js";
import { withCode } from "./notes.js";

export const TITLES = { samples: "Your samples", previews: "Previews" };

/** @type {{ key: "score" | "likeness" | "nearness" | "variety", label: string, help: string }[]} */
const COLUMNS = [
  { key: "score", label: "Score", help: "The mean of the scores that the node was given" },
  { key: "likeness", label: "Likeness", help: "The mean similarity to the training pictures" },
  { key: "nearness", label: "Copy", help: "How near the nearest sample is to a training picture. 0.5 is a copy." },
  { key: "variety", label: "Variety", help: "How much the samples differ from each other" },
];

export class ScoresView {
  root = element("div", { className: "graft graft-scores", hidden: true });
  #previewUrl;
  /**
   * The rows that the user has opened or closed, by run, kind and step.
   * @type {Map<string, boolean>}
   */
  #toggled = new Map();

  /** @param {PreviewUrl} previewUrl */
  constructor(previewUrl) {
    this.#previewUrl = previewUrl;
  }

  /**
   * @param {string} run
   * @param {Verdict[]} verdicts
   */
  show(run, verdicts) {
    this.root.hidden = verdicts.length === 0;
    redraw(this.root, [run, verdicts], () => verdicts.map((verdict) => this.#table(run, verdict)));
  }

  /**
   * @param {string} run
   * @param {Verdict} verdict
   */
  #table(run, verdict) {
    const columns = COLUMNS.filter(({ key }) => verdict.standings.some((standing) => standing[key] !== null));
    const labels = columns.map(({ label, help }) => element("span", { textContent: label, title: help }));
    const heading = element("div", { className: "graft-standing graft-muted" }, element("span", {}, "Step"), ...labels);

    const rows = verdict.standings.map((standing) => {
      const isWinner = standing.step === verdict.winner;
      const figures = columns.map(({ key }) => element("span", {}, formatFigure(key, standing[key])));
      const cells = [stepCell(standing, verdict.kind, isWinner), ...figures];
      return this.#row(run, JSON.stringify([run, verdict.kind, standing.step]), cells, standing.samples, isWinner);
    });
    return element(
      "section",
      {},
      element("h4", { textContent: TITLES[verdict.kind] }),
      element("p", { textContent: verdict.findings.join(" ") }),
      ...verdict.notes.map((note) => element("p", { className: "graft-muted" }, ...withCode(note))),
      element("div", {}, heading, ...rows),
    );
  }

  /**
   * Its pictures are fetched only once it is open.
   * @param {string} run
   * @param {string} key
   * @param {HTMLElement[]} cells
   * @param {ScoredSample[]} samples
   * @param {boolean} isWinner
   */
  #row(run, key, cells, samples, isWinner) {
    if (samples.length === 0) return element("div", { className: "graft-standing" }, ...cells);

    const summary = element("summary", { className: "graft-standing" }, ...cells);
    const pairs = element("div", { className: "graft-pairs" });
    const row = element("details", { open: this.#toggled.get(key) ?? isWinner }, summary, pairs);
    summary.onclick = () => this.#toggled.set(key, !row.open);
    row.ontoggle = () => pairs.replaceChildren(...(row.open ? samples.map((sample) => this.#pair(run, sample)) : []));
    return row;
  }

  /**
   * @param {string} run
   * @param {ScoredSample} sample
   */
  #pair(run, sample) {
    const pictures = sample.nearest ? [sample.picture, sample.nearest] : [sample.picture];
    const figures = () => pictures.map((picture) => previewFigure(picture, this.#previewUrl(run, picture.file)));
    const parts = COLUMNS.flatMap(({ key, label }) =>
      key === "variety" || sample[key] === null ? [] : `${label} ${formatFigure(key, sample[key])}`,
    );
    const text = parts.join(" · ") || "No score";
    const enlarge = () => {
      openDialog({ title: text, content: [element("div", { className: "graft-stage" }, ...figures())], large: true });
    };

    const pair = element(
      "div",
      { className: sample.is_copy ? "graft-pair copy" : "graft-pair" },
      element("div", {}, ...figures()),
      element("p", { textContent: text }),
      iconButton("expand", "Show at full size", enlarge),
    );
    for (const image of pair.querySelectorAll("img")) image.onclick = enlarge;
    return pair;
  }
}

/**
 * @param {Standing} standing
 * @param {Verdict["kind"]} kind
 * @param {boolean} isWinner
 */
function stepCell({ step, flags }, kind, isWinner) {
  const name = step === 0 && kind === "samples" ? "Model alone" : formatCount(step);
  const marks = [...(isWinner ? [mark("winner", "finished")] : []), ...flags.map((flag) => mark(flag, "stopped"))];
  return element("span", {}, element("b", { textContent: name }), ...marks);
}

/**
 * @param {string} text
 * @param {"finished" | "stopped"} state The one whose colour it takes.
 */
function mark(text, state) {
  return element("span", { className: `graft-state ${state}`, textContent: text });
}

/**
 * Other nodes' scores may have any size.
 * @param {string} key
 * @param {number | null} value
 */
function formatFigure(key, value) {
  if (value === null) return "–";
  return key === "score" ? String(Number(value.toPrecision(4))) : value.toFixed(2);
}
