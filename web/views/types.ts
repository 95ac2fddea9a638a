// What the server sends about a run, and what the views draw.
// Only the type checker reads this file. JSDoc imports it as "types.js".

/** A preview picture, clip or sound. */
export interface Preview {
  /** Its name in the run's `previews` folder. */
  file: string;
  prompt: string;
}

/** One line of a run's metrics. A step can have several, each with some of these fields. */
export interface MetricsRecord {
  step: number;
  /** The training loss. In a long run, its mean since the previous record with one. */
  loss?: number | null;
  /** The validation loss. */
  validation?: number | null;
  /** The validation loss of the model alone, where that at step 0 is not. */
  baseline?: number | null;
  /** The precision, memory plan and optimiser, in one line. */
  summary?: string;
  /** A message for the user. */
  note?: string;
  previews?: Preview[];
  /** When a launch began, as Unix time. */
  opened?: number;
  /** The parent's name. All records before this one are the parent's. */
  branched_from?: string;
  /** The held-out loss before a search's first trial. */
  search_start?: number;
  /** A trial's number, when it starts or is scored. The next five fields go with it. */
  trial?: number;
  candidate?: string;
  rate?: number | null;
  trial_steps?: number;
  /** When it starts: the other trials that can still win. */
  rivals?: number[];
  score?: number | null;
  /** The number of the trial that the run goes on from. */
  winner?: number;
}

/** Previews that are shown side by side. */
export interface PreviewRow {
  heading: string;
  previews: Preview[];
}

/** The previews that were drawn at one step. */
export interface PreviewRound extends PreviewRow {
  step: number;
}

/** What Compare Checkpoints shows besides its grid. */
export interface Comparison {
  run: string;
  /** The clips and sounds. Each is captioned with its checkpoint. */
  rows: PreviewRow[];
  /** A sentence for each input that changed nothing. */
  notes: string[];
}

/** What a button can ask of a run that is training. */
export type Command = "save" | "preview" | "finish";

export type State = "training" | "finished" | "stopped" | "failed" | "crashed" | "damaged";

/** Another run's checkpoint, and what has changed since. */
export interface Origin {
  run: string;
  step: number;
  changes: string[];
}

/** A checkpoint from which a run could go on, in place of the step that it starts at. */
export interface Offer extends Origin {
  starts_at: number;
}

/** `Status` in runs/browsing/status.py, which explains the fields. */
export interface RunStatus {
  run: string;
  state: State;
  step: number;
  steps: number;
  error: string | null;
  activity: string | null;
  step_seconds: number | null;
  seconds_left: number | null;
  saved: number | null;
  best: number | null;
  beats_model_alone: boolean | null;
  continues_from: number;
  has_resume_state: boolean;
  newest_file: string | null;
  offer: Offer | null;
  /** The commands that the run accepts. There are none unless it is training on this server. */
  offered: Command[];
  /** The commands that have been sent, and that the run has not carried out yet. */
  pressed: Command[];
  has_scores: boolean;
  revision: number;
}

export interface RunState extends RunStatus {
  records: MetricsRecord[];
}

/** `Summary` in runs/browsing/listing.py. */
export interface RunSummary {
  run: string;
  state: State;
  size: number;
  updated: number;
  model: string;
  step: number;
  steps: number;
  thumbnail: string | null;
  parent: string | null;
  triggers: string[];
}

/** `Checkpoint` in runs/browsing/details.py. */
export interface Checkpoint {
  step: number;
  score: number | null;
  size: number;
  resume_size: number;
  has_embedding: boolean;
}

export interface Setting {
  group: string;
  label: string;
  value: string;
}

/** A setting in which some runs differ, with its value in each. */
export interface Difference {
  label: string;
  values: string[];
}

/** `Details` in runs/browsing/details.py. */
export interface RunDetails {
  checkpoints: Checkpoint[];
  settings: Setting[];
  parent: Origin | null;
  adapters: string[];
  size: number;
  resume_size: number;
  has_workflow: boolean;
  scores: Verdict[];
}

/** `ShownSample` in runs/scores/verdict.py. */
export interface ScoredSample {
  picture: Preview;
  /** A training picture. */
  nearest: Preview | null;
  score: number | null;
  likeness: number | null;
  nearness: number | null;
  is_copy: boolean;
}

/** `Standing` in runs/scores/verdict.py. */
export interface Standing {
  step: number;
  score: number | null;
  likeness: number | null;
  nearness: number | null;
  variety: number | null;
  flags: ("copying" | "alike")[];
  /** A private report has none. */
  samples: ScoredSample[];
}

/** `Verdict` in runs/scores/verdict.py. */
export interface Verdict {
  kind: "samples" | "previews";
  standings: Standing[];
  winner: number | null;
  findings: string[];
  notes: string[];
}

/** Gives the URL of a preview file. */
export type PreviewUrl = (run: string, file: string) => string;
