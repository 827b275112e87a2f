// Keeping the numbers in step with the case. The server works them all out.

import { json } from "./api.js";
import { forServer } from "./edits.js";
import { changed, frozenCase, state } from "./state.js";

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

async function catchUp() {
  let numbers;
  while (isStale) {
    isStale = false;
    numbers = await numbersOf(frozenCase()).catch((error) => ({ error: error.message }));
  }
  state.numbers = numbers;
  running = null;
  changed();
}

/** The numbers of a frozen case's analysed snapshots, or null if it has none. `rows` has them by snapshot's id. */
export async function numbersOf({ name: caseName, snapshots, positive, cutoffs }) {
  const analysed = snapshots.filter(({ detection }) => detection);
  if (!analysed.length) return null;
  const request = { name: caseName, positive, cutoffs_percent: cutoffs, snapshots: [] };
  for (const snapshot of analysed) {
    const { name, edits, included, accept } = snapshot;
    const refuse = (error) => Promise.reject(new Error(`${name} cannot be counted. ${error.message}`));
    if (!tallies.has(edits)) tallies.set(edits, await json("count", forServer(snapshot)).catch(refuse));
    request.snapshots.push({ name, included, accept, tally: tallies.get(edits), corrections: edits.length });
  }
  const summary = await json("case", request);
  const ids = analysed.map(({ id }) => id);
  const rows = summary.snapshots.map((row, index) => [ids[index], { ...row, twinId: ids[row.repeat?.of] }]);
  return { request, summary, rows: new Map(rows) };
}
