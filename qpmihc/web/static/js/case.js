// Everything that changes the case. Each change is stored, and counted again.

import { json } from "./api.js";
import { isDrawing } from "./edits.js";
import { plural } from "./format.js";
import { ask, dismiss, notify } from "./messages.js";
import { recount, tallies } from "./numbers.js";
import { preferences, remember } from "./preferences.js";
import { changed, emptyCase, model, settings, state, thresholds } from "./state.js";
import * as storage from "./storage.js";

const OPEN_MINUTES = 30;

let analyses = Promise.resolve();

export function saveCase() {
  const { name, started, modelName, positive, snapshots, selected, arriving } = state;
  const ids = snapshots.map(({ id }) => id);
  const unread = arriving.map(({ file }) => file.name);
  storage.put("case", { name, started, modelName, positive, ids, selectedId: selected?.id, unread });
}

// While a case is open, new files join it without a question. That outlives a reload, but not the tab.
export const keepOpen = () => sessionStorage.setItem("openUntil", Date.now() + OPEN_MINUTES * 60_000);
export const markFinished = () => sessionStorage.removeItem("openUntil");
export const mayBeFinished = () => state.snapshots.length > 0 && Date.now() > sessionStorage.getItem("openUntil");

export const startedText = () =>
  new Date(state.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function update(snapshot, changes) {
  if (!state.snapshots.includes(snapshot)) return;
  const { files, error, ...kept } = Object.assign(snapshot, changes);
  storage.put(`snapshot ${snapshot.id}`, kept);
  recount();
}

export async function restore() {
  const stored = await storage.readAll();
  const { ids = [], selectedId, unread = [], ...saved } = stored.get("case") ?? {};
  const load = (id) => ({ ...stored.get(`snapshot ${id}`), files: stored.get(`files ${id}`) });
  const snapshots = ids.map(load).filter(({ id, files }) => id && files);
  const selected = snapshots.find(({ id }) => id === selectedId) ?? snapshots[0] ?? null;
  Object.assign(state, { modelName: preferences.model, ...saved, snapshots, selected });
  if (!model()) {
    const text = `This case was analysed with ${state.modelName}, which the server no longer offers. To keep the case,
      start the server with that model and reload this page.`;
    if (snapshots.length) await ask("The model is missing", text, "Discard the case", { cancel: false });
    state.modelName = state.models[0].name;
    return clear();
  }
  if (snapshots.length) {
    notify(`This is the case that you began on ${startedText()}. For another patient, choose New case.`, "info");
  }
  if (unread.length) {
    notify(`These files were still being read when the page was left. Add them again: ${unread.join(", ")}`, "intake");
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
  saveCase();
  changed();
}

export function rename(name) {
  state.name = name;
  saveCase();
  recount();
}

/** Find the snapshot's cells afresh, after those ahead of it. What was drawn or unticked stays. */
export function analyse(snapshot) {
  const edits = snapshot.edits.filter(isDrawing);
  const included = snapshot.included === false ? false : null;
  // The user accepted the flags of the last analysis, and has not seen those of the next.
  update(snapshot, { detection: null, error: null, edits, undone: [], included, accept: [] });
  const isWanted = () => snapshot.scale && snapshot.edits === edits && state.snapshots.includes(snapshot);
  analyses = analyses.then(async () => {
    if (!isWanted()) return;
    const query = new URLSearchParams({ model: state.modelName, pixel_size_um: snapshot.scale.um });
    const outcome = await json(`detect?${query}`, snapshot.files.original).then(
      (detection) => ({ detection }),
      (error) => ({ error: error.message }),
    );
    if (!isWanted()) return;
    if (outcome.detection && !edits.length && !thresholds()) tallies.set(edits, outcome.detection.tally);
    // A stage micrometer has no cells, but its lines would pass for tissue and lower the case's densities.
    const isMicrometer = snapshot.wasMeasuredOn && outcome.detection?.snapshot.cells.x.length === 0;
    update(snapshot, { ...outcome, thresholds: thresholds(), included: isMicrometer ? false : snapshot.included });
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
  Object.assign(state, { modelName: name, positive: null, numbers: null, hidden: new Set() });
  remember({ model: name });
  state.snapshots.forEach((snapshot) => (snapshot.detection = null));
  state.snapshots.forEach(analyse);
  saveCase();
  changed();
}

export function chooseClass(positive) {
  state.positive = positive;
  saveCase();
  recount();
}

export function chooseCutoffs(cutoffs) {
  remember({ settings: { ...preferences.settings, [settings().key]: { cutoffs } } });
  recount();
}

/** Grade every snapshot anew, which keeps its corrections. Null brings back the model's own thresholds. */
export function chooseThresholds(chosen) {
  remember({ thresholds: { ...preferences.thresholds, [state.modelName]: chosen } });
  for (const snapshot of state.snapshots.filter(({ detection }) => detection)) {
    update(snapshot, { thresholds: thresholds(), edits: [...snapshot.edits] });
  }
  changed();
}

/** Count a snapshot in the case: in spite of the flags that its row shows, and instead of a field that it repeats. */
export function include(snapshot, row) {
  const twin = state.snapshots.find(({ id }) => id === row.twinId);
  if (twin) update(twin, { included: false });
  update(snapshot, { included: null, accept: [...(snapshot.accept ?? []), ...row.acceptable] });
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
  if (index < 0) return;
  state.snapshots.splice(index, 1);
  state.selected = state.snapshots[Math.max(index - 1, 0)] ?? null;
  saveCase();
  storage.drop(`snapshot ${snapshot.id}`);
  storage.drop(`files ${snapshot.id}`);
  if (!state.snapshots.length) Object.assign(state, { started: null, numbers: null });
  recount();
}

export async function startNew() {
  const count = state.snapshots.length + state.arriving.length;
  const text = `This clears ${plural(count, "snapshot")} and any corrections from this browser.`;
  if (!count || (await ask("Start a new case?", text, "Clear and start"))) clear();
}

/** Forget the case. Work still under way finds its file or snapshot gone, and drops its result. */
export function clear() {
  Object.assign(state, emptyCase());
  storage.clear();
  markFinished();
  dismiss();
  recount();
}
