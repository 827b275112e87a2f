// What the page shows. Whoever changes it calls changed(), and every view draws itself again.

import { preferences } from "./preferences.js";

/** All that belongs to one patient. A new case replaces it whole, so that nothing is carried over. */
export const emptyCase = () => ({
  name: "",
  started: null,
  /** Each has id, name, size, orientation, statedUm, files, scale, detection, thresholds, edits, undone, included
   * and accept, and perhaps an error. */
  snapshots: [],
  selected: null,
  /** The dropped files that are still to be read, each as { file, scale }. */
  arriving: [],
  /** The class whose share is shown, if it is not the model's own. */
  positive: null,
  /** The server's numbers, as { request, summary, rows }, or { error }. Null until there are some. */
  numbers: null,
  hidden: new Set(),
});

export const state = { models: [], limits: null, modelName: "", ...emptyCase() };

const listeners = [];
export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export const model = (wanted = state.modelName) => state.models.find(({ name }) => name === wanted);
export const cellClasses = () =>
  model()
    .classes.filter(({ kind }) => kind === "cells")
    .map(({ name }) => name);

/** The class whose share is shown and its cutoffs, with the key under which the user's own cutoffs are remembered. */
export function settings() {
  const positive = cellClasses().includes(state.positive) ? state.positive : model().positive;
  const isOwnClass = positive === model().positive;
  const key = isOwnClass ? state.modelName : `${state.modelName}: ${positive}`;
  const cutoffs = preferences.settings[key]?.cutoffs ?? (isOwnClass ? model().cutoffs_percent : []);
  return { positive, cutoffs, key };
}

/** A DAB model's least optical densities of 1+, 2+ and 3+: the user's for this model, or else its own. */
export const thresholds = () => model().scoring && (preferences.thresholds[state.modelName] ?? model().scoring.cutoffs);

export const labelOf = (name) => model().labels[name];

export const unanalysed = () => state.arriving.length + state.snapshots.filter(({ detection }) => !detection).length;

/** The case as it is now, for work that takes a while: no later edit, name, model or patient shows in it. */
export function frozenCase() {
  const snapshots = state.snapshots.map((snapshot) => ({ ...snapshot }));
  const selected = snapshots[state.snapshots.indexOf(state.selected)];
  const hidden = new Set(state.hidden);
  return { name: state.name, snapshots, selected, hidden, unanalysed: unanalysed(), ...settings() };
}
