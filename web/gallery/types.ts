// What the routes under /graft/dataset send and take. They are defined in the Python's nodes/routes/gallery.py.

import type { Curve } from "../views/loss-curves.js";

/** Left, top, right and bottom, as fractions of the upright picture. */
export type Box = [number, number, number, number];

/** A start and an end, in seconds. */
export type Span = [number, number];

/** Every route takes these two in its query. */
export interface DatasetQuery {
  /** As it is typed into Load Dataset. */
  folder: string;
  /** Load Dataset's other widgets, as a JSON object. Those that are left out have their defaults. */
  options: string;
}

/** A further sample that is cut from a picture. Without a caption, it has the picture's. */
export interface ExtraCrop {
  box: Box;
  caption: string;
}

/** What the user has decided about a file. */
export interface Marks {
  removed?: boolean;
  held_out?: boolean;
  /** The part that is trained on, of any shape. Null leaves it to Graft. */
  crop?: Box | null;
  trim?: Span | null;
  extra_crops?: ExtraCrop[];
}

/** One item. A field that is false, zero or empty is left out. */
export interface Entry extends Marks {
  id: string;
  /** The file's path from its root, such as "cats/01.jpg". */
  name: string;
  kind: "picture" | "video" | "audio";
  /** The caption as it is written, which is what is edited. */
  text?: string;
  /** The caption as it is trained on, with the trigger. */
  trained?: string;
  /** Why the caption cannot be edited. */
  locked?: string;
  /** Left out for "train". One that is held out has "validation". */
  role?: "regularisation" | "validation" | "opposite";
  has_mask?: boolean;
  controls?: number;
  /** Changes whenever its pictures do. It goes into their addresses as `v`, so that the browser may keep them. */
  version: string;
}

/** One thing that was done to the dataset, in the gallery or by a node. */
export interface Step {
  id: string;
  label: string;
  /** Seconds since 1970. */
  time: number;
  is_undone: boolean;
}

export interface History {
  /** The latest first. Any of them can be undone, or done again. */
  steps: Step[];
  /** The ids of the steps that Undo and Redo would take. */
  undo: string | null;
  redo: string | null;
}

/** GET /graft/dataset. With `known` at the current revision, the reply is null. */
export interface Gallery {
  revision: string;
  /** With the removed ones. */
  items: Entry[];
  /** Files that somebody may have meant to be used. */
  skipped: { name: string; reason: string }[];
  warnings: string[];
  notes: string[];
  history: History;
}

/** GET /graft/dataset/checks. Asking starts them, and they go on for as long as somebody asks. */
export interface Checks {
  is_finished: boolean;
  done: number;
  total: number;
  /** By the report's heading, and then by the item's id: a clause, which may be empty. "No caption" is not here. */
  findings: Record<string, Record<string, string>>;
  /** The ids in each group of near-duplicates, with the removed ones. */
  twins: string[][];
  /** The latest run on this dataset that was long enough to compare its items' losses. */
  run: string | null;
  /** The ids of the items whose losses in that run were the least like the others', from the least alike. */
  least_typical: string[];
}

/** An item's loss through a run. 1 is the run's usual loss at the same noise level and step. */
export interface Losses {
  run: string;
  own: Curve;
  /** A tenth of the items are below the first of these, and a tenth above the second. */
  low: Curve;
  high: Curve;
}

/** GET /graft/dataset/item, with `item`. */
export interface Details {
  /** Of the upright picture. An audio file has [0, 0]. */
  size: [number, number];
  seconds: number;
  fps: number;
  /** The part that is trained on, and the size that it is scaled to. */
  box: Box;
  bucket: string;
  /** The clips or excerpts that are trained on. */
  spans: Span[];
  /** Every text that a step may draw. */
  captions: string[];
  repeats: number;
  /** Why it cannot be trained on, in which case the other fields may be empty. */
  fault: string;
  /** Null if no run has seen it often enough as it is now, and until the checks have finished once. */
  losses: Losses | null;
}

/**
 * GET /graft/dataset/picture, with `item`, `v` and `part`, gives a JPEG. GET /graft/dataset/media gives a clip's or
 * an audio file's own bytes, which a browser may be unable to play.
 *
 * tile: small, and as it is trained on: cropped, tinted where its mask hides it, and with its controls as insets.
 * whole: large and uncropped, or the waveform of all of an audio file. With `time`, a video's frame at that second.
 * masked: the same, tinted by the mask.
 * control: the control picture number `index`, from 0.
 */
export type Part = "tile" | "whole" | "masked" | "control";

/** The body of POST /graft/dataset/captions. `was` is the text that the user saw. */
export interface CaptionEdits {
  label: string;
  edits: { id: string; was: string; text: string }[];
}

/** The body of POST /graft/dataset/marks. Marks that are left out stay as they are. */
export interface MarkEdits {
  label: string;
  ids: string[];
  marks: Marks;
}

/** The reply to those, and to POST /graft/dataset/undo and /graft/dataset/redo, whose body is `{ step }`. */
export interface Changed {
  /** The revision before this change. If that is not the client's, it has missed another, and asks for all again. */
  previous: string;
  revision: string;
  /** Those that have changed, and those that were asked to. */
  items: Entry[];
  /** A sentence for each file that was left as it is, such as one that another program has changed. */
  refused: string[];
  history: History;
}
