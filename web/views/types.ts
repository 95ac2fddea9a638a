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
  /** The training loss. */
  loss?: number | null;
  /** How long the step took. */
  seconds?: number;
  /** The validation loss. */
  validation?: number | null;
  /** The total number of steps that the run is to take. */
  steps?: number;
  /** The precision, memory plan and optimiser, in one line. */
  summary?: string;
  /** A warning for the user. */
  note?: string;
  previews?: Preview[];
}

/** Previews that are shown side by side, such as those that were rendered at one step. */
export interface PreviewRow {
  heading: string;
  previews: Preview[];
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

export interface RunState {
  /** The run's name, or null if there is no such run yet. */
  run: string | null;
  records: MetricsRecord[];
  /** The step of the checkpoint with the lowest validation loss. */
  best?: number | null;
  /** The step of the latest checkpoint. */
  saved?: number | null;
  /** The commands that the run accepts. There are none unless it is training. */
  offered?: Command[];
  /** The commands that have been sent, and that the run has not carried out yet. */
  pressed?: Command[];
}

/** Gives the URL of a preview file. */
export type PreviewUrl = (run: string, file: string) => string;
