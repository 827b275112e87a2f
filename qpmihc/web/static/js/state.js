// What the page shows. Whoever changes it calls changed(), and every view draws itself again.

import { preferences } from "./preferences.js";

export const state = {
  models: [],
  limits: null,
  name: "",
  started: null,
  modelName: "",
  /** Each has id, name, size, orientation, files, scale, detection, edits, undone, included, and perhaps an error. */
  snapshots: [],
  selected: null,
  /** How many dropped files are still to be read. */
  arriving: 0,
  /** The server's numbers, as { request, summary, rows }, or { error }. Null until there are some. */
  numbers: null,
  hidden: new Set(),
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export const model = () => state.models.find(({ name }) => name === state.modelName);
export const cellClasses = () =>
  model()
    .classes.filter(({ kind }) => kind === "cells")
    .map(({ name }) => name);

/** The class whose share is shown, and the cutoffs: the user's for this model, or else the model's. */
export function settings() {
  const { positive, cutoffs = model().cutoffs_percent } = preferences.settings[state.modelName] ?? {};
  return { positive: cellClasses().includes(positive) ? positive : model().positive, cutoffs };
}

export const unanalysed = () => state.arriving + state.snapshots.filter(({ detection }) => !detection).length;
