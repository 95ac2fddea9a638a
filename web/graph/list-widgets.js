// Shows text inputs as the editor's own drop-down lists, and keeps those current.

/** @import { Place } from "../host/flat-graph.js" */
/** @import { GraphNode, Widget } from "../host/types.js" */
/** @import { Choices, List } from "./choices.js" */
import { setValue, undoable } from "../host/canvas.js";
import { app } from "../host/comfyui.js";
import { allPlaces, sourceOf } from "../host/flat-graph.js";
import { beforeListOpens, replaceWithList, setWidgetOptions } from "../host/nodes.js";
import { fetchDatasetNames } from "../host/upload-routes.js";
import { DATASETS, LISTS } from "./choices.js";
import { fetchChoices } from "./routes.js";
import { chooseSeveral } from "./several.js";

// Entries that open a dialog. No run's name holds a slash.
const SEVERAL = "/several";
const TYPE = "/type";
const COMMANDS = new Map([
  [SEVERAL, "Choose several…"],
  [TYPE, "Type…"],
]);

/** @typedef {{ place: Place, list: List, name: string, owner: GraphNode, widget: Widget }} Shown */

/** @type {Choices} */
let choices = { datasets: [], runs: [], steps: new Map() };
let askedFor = "";
let latestRequest = 0;
/** @type {WeakMap<Widget, string>} The value to go back to when a command is picked. */
const lastValues = new WeakMap();

/** @param {GraphNode} node */
export function addLists(node) {
  for (const name of Object.keys(LISTS[node.comfyClass ?? ""] ?? {})) {
    const widget = replaceWithList(node, name, updateLists);
    if (widget) beforeListOpens(widget, refreshLists);
  }
}

/** Asks the server what exists now. */
export async function refreshLists() {
  const shown = shownLists();
  if (shown.length === 0) return;
  const wanted = wantedRuns(shown);
  askedFor = JSON.stringify(wanted);
  const request = ++latestRequest;
  try {
    const listsDatasets = shown.some(({ list }) => list === DATASETS);
    const [reply, datasets] = await Promise.all([fetchChoices(wanted), listsDatasets ? fetchDatasetNames() : []]);
    if (request === latestRequest) choices = { ...reply, datasets };
  } catch {
    return; // The editor tells when the server is away. The lists stay as they were.
  }
  updateLists();
}

/** Follows changes in the graph. It only asks the server if other runs are wanted than before. */
export function updateLists() {
  const shown = shownLists();
  for (const one of shown) update(one);
  if (shown.length > 0 && JSON.stringify(wantedRuns(shown)) !== askedFor) void refreshLists();
}

/** @returns {Shown[]} A widget may be on the node itself, or on a subgraph's node around it. */
function shownLists() {
  return allPlaces().flatMap((place) =>
    Object.entries(LISTS[place.node.comfyClass ?? ""] ?? {}).flatMap(([name, list]) => {
      const source = sourceOf(place, name);
      return source?.widget?.type === "combo"
        ? [{ place, list, name, owner: source.place.node, widget: source.widget }]
        : [];
    }),
  );
}

/** @param {Shown[]} shown */
function wantedRuns(shown) {
  return [...new Set(shown.flatMap(({ place, list }) => list.needs(place, choices)))];
}

/** @param {Shown} shown */
function update(shown) {
  const { place, list, widget } = shown;
  const picked = String(widget.value ?? "");
  const value = COMMANDS.has(picked) ? (lastValues.get(widget) ?? "") : picked;
  lastValues.set(widget, value);
  if (value !== widget.value) widget.value = value;
  if (picked !== value) void carryOut(picked, shown);

  // What was typed stays on offer, or the editor would mark it as wrong.
  const { empty = "" } = list;
  const offered = [...(empty ? [""] : []), ...list.values(place, choices)];
  const typed = value && !offered.includes(value) ? [value] : [];
  const values = [...(list.several ? [SEVERAL] : []), ...typed, ...offered, TYPE];
  if (JSON.stringify(values) !== JSON.stringify(widget.options.values)) {
    setWidgetOptions(widget, { values, getOptionLabel: (entry) => COMMANDS.get(entry ?? "") ?? (entry || empty) });
    shown.owner.setDirtyCanvas(true);
  }

  // An advanced input that is set must not act out of sight.
  if (value && widget.options.advanced) setWidgetOptions(widget, { advanced: false });
}

/**
 * @param {string} command
 * @param {Shown} shown
 */
async function carryOut(command, { place, list, name, owner, widget }) {
  const current = String(widget.value);
  const title = `${place.node.title}: ${name}`;
  const answer =
    command === SEVERAL
      ? await chooseSeveral(title, list.values(place, choices), current)
      : await app.extensionManager.dialog.prompt({ title, message: `Type ${name}:`, defaultValue: current });
  if (typeof answer === "string") await undoable(() => setValue(owner, widget, answer));
}
