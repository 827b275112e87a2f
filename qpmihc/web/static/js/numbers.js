// Keeping the numbers in step with the case. The server works them all out.

import { json } from "./api.js";
import { forServer } from "./edits.js";
import { changed, settings, state } from "./state.js";

/** By a snapshot's list of edits, which is new after each change. */
export const tallies = new WeakMap();

let running = null;
let isStale = false;

/** Ask for the numbers again. Changes made meanwhile are gathered into one further round. */
export function recount() {
  isStale = true;
  running ??= catchUp();
  changed();
}

export const isCounting = () => running !== null;

export async function currentNumbers() {
  await running;
  return state.numbers;
}

async function catchUp() {
  let numbers;
  while (isStale) {
    isStale = false;
    numbers = await fetchNumbers().catch((error) => ({ error: error.message }));
  }
  state.numbers = numbers;
  running = null;
  changed();
}

async function fetchNumbers() {
  const analysed = state.snapshots.filter(({ detection }) => detection).map((snapshot) => ({ ...snapshot }));
  if (!analysed.length) return null;
  const { positive, cutoffs } = settings();
  const request = { name: state.name, positive, cutoffs_percent: cutoffs, snapshots: [] };
  for (const snapshot of analysed) {
    const { name, edits, included } = snapshot;
    const refuse = (error) => Promise.reject(new Error(`${name} cannot be counted. ${error.message}`));
    if (!tallies.has(edits)) tallies.set(edits, await json("count", forServer(snapshot)).catch(refuse));
    request.snapshots.push({ name, included, tally: tallies.get(edits), corrections: edits.length });
  }
  const summary = await json("case", request);
  return { request, summary, rows: new Map(analysed.map(({ id }, index) => [id, summary.snapshots[index]])) };
}
