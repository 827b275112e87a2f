// Everything that changes the case. Each change is stored, and counted again.

import { json } from "./api.js";
import { isDrawing } from "./edits.js";
import { plural } from "./format.js";
import { ask, notify } from "./messages.js";
import { recount, tallies } from "./numbers.js";
import { preferences, remember } from "./preferences.js";
import { changed, model, state } from "./state.js";
import * as storage from "./storage.js";

let analyses = Promise.resolve();

function saveCase() {
  const { name, started, modelName } = state;
  storage.put("case", { name, started, modelName, ids: state.snapshots.map(({ id }) => id) });
}

export function update(snapshot, changes) {
  if (!state.snapshots.includes(snapshot)) return;
  const { files, error, ...kept } = Object.assign(snapshot, changes);
  storage.put(`snapshot ${snapshot.id}`, kept);
  recount();
}

export async function restore() {
  const stored = await storage.readAll();
  const { ids = [], ...saved } = stored.get("case") ?? {};
  const load = (id) => ({ ...stored.get(`snapshot ${id}`), files: stored.get(`files ${id}`) });
  const snapshots = ids.map(load).filter(({ id, files }) => id && files);
  Object.assign(state, { modelName: preferences.model, ...saved, snapshots, selected: snapshots[0] ?? null });
  if (!model()) {
    const text = `This case was analysed with ${state.modelName}, which the server no longer offers. To keep the case,
      start the server with that model and reload this page.`;
    if (snapshots.length) await ask("The model is missing", text, "Discard the case", { cancel: false });
    state.modelName = state.models[0].name;
    empty();
  } else if (snapshots.length) {
    const started = new Date(state.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    notify(`This is the case that you began on ${started}. For another patient, choose New case.`, "info");
  }
  snapshots.filter(({ detection }) => !detection).forEach(analyse);
  recount();
}

export function add(snapshot) {
  state.started ??= Date.now();
  state.snapshots.push(snapshot);
  storage.put(`files ${snapshot.id}`, snapshot.files);
  saveCase();
  analyse(snapshot);
}

export function select(snapshot) {
  state.selected = snapshot;
  changed();
}

export function rename(name) {
  state.name = name;
  saveCase();
  recount();
}

/** Find the snapshot's cells afresh, after those ahead of it. What was drawn stays. */
export function analyse(snapshot) {
  const edits = snapshot.edits.filter(isDrawing);
  update(snapshot, { detection: null, error: null, edits, undone: [], included: null });
  const isWanted = () => snapshot.scale && snapshot.edits === edits && state.snapshots.includes(snapshot);
  analyses = analyses.then(async () => {
    if (!isWanted()) return;
    const query = new URLSearchParams({ model: state.modelName, pixel_size_um: snapshot.scale.um });
    const outcome = await json(`detect?${query}`, snapshot.files.original).then(
      (detection) => ({ detection }),
      (error) => ({ error: error.message }),
    );
    if (!isWanted()) return;
    if (outcome.detection && !edits.length) tallies.set(edits, outcome.detection.tally);
    update(snapshot, outcome);
  });
}

/** Whether these snapshots may be analysed again, which loses their corrected cells. */
export async function mayAnalyseAgain(snapshots) {
  const count = snapshots.flatMap(({ edits }) => edits).filter((edit) => !isDrawing(edit)).length;
  const text = `The cells will be found afresh, which discards ${plural(count, "correction")}. Drawn areas stay.`;
  return !count || ask("Analyse again?", text, "Discard and analyse");
}

export async function chooseModel(name) {
  if (!(await mayAnalyseAgain(state.snapshots))) return changed();
  Object.assign(state, { modelName: name, numbers: null, hidden: new Set() });
  remember({ model: name });
  state.snapshots.forEach((snapshot) => (snapshot.detection = null));
  state.snapshots.forEach(analyse);
  saveCase();
  changed();
}

export function changeSettings(changes) {
  const { settings } = preferences;
  remember({ settings: { ...settings, [state.modelName]: { ...settings[state.modelName], ...changes } } });
  recount();
}

export function edit(snapshot, change) {
  update(snapshot, { edits: [...snapshot.edits, change], undone: [] });
}

export function undo(snapshot) {
  const { detection, edits, undone } = snapshot;
  if (detection && edits.length) update(snapshot, { edits: edits.slice(0, -1), undone: [...undone, edits.at(-1)] });
}

export function redo(snapshot) {
  const { edits, undone } = snapshot;
  if (undone.length) update(snapshot, { edits: [...edits, undone.at(-1)], undone: undone.slice(0, -1) });
}

export async function remove(snapshot) {
  const text = `${snapshot.name} has ${plural(snapshot.edits.length, "correction")}, which will be lost.`;
  if (snapshot.edits.length && !(await ask("Remove this snapshot?", text, "Remove"))) return;
  const index = state.snapshots.indexOf(snapshot);
  state.snapshots.splice(index, 1);
  state.selected = state.snapshots[Math.max(index - 1, 0)] ?? null;
  saveCase();
  storage.drop(`snapshot ${snapshot.id}`);
  storage.drop(`files ${snapshot.id}`);
  if (!state.snapshots.length) Object.assign(state, { started: null, numbers: null });
  recount();
}

/** Resolves to whether the user agreed to it. */
export async function startNew() {
  const text = `This clears ${plural(state.snapshots.length, "snapshot")} and any corrections from this browser.`;
  if (state.snapshots.length && !(await ask("Start a new case?", text, "Clear and start"))) return false;
  empty();
  recount();
  return true;
}

function empty() {
  Object.assign(state, { name: "", started: null, snapshots: [], selected: null, numbers: null });
  storage.clear();
}
