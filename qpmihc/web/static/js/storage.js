// The case in the browser's database, so that a reload loses nothing.

import { notify } from "./messages.js";

const STORE = "case";
let unsaved = 0;
let isOurs = true;

const opened = new Promise((resolve, reject) => {
  const opening = indexedDB.open("qpmihc", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

async function transact(mode, work) {
  const transaction = (await opened).transaction(STORE, mode);
  const requests = work(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(requests);
    transaction.onabort = () => reject(transaction.error);
  });
}

function complain() {
  notify("This browser cannot store the case, so a reload would lose your corrections. Download what you need first.");
}

/** A failed write stays counted as unsaved, so that the browser asks before the page is left. */
async function write(work) {
  if (!isOurs) return;
  unsaved += 1;
  await transact("readwrite", work).then(() => (unsaved -= 1), complain);
}

export const put = (key, value) => write((store) => store.put(value, key));
export const drop = (key) => write((store) => store.delete(key));
export const clear = () => write((store) => store.clear());

export async function readAll() {
  try {
    const [keys, values] = await transact("readonly", (store) => [store.getAllKeys(), store.getAll()]);
    return new Map(keys.result.map((key, index) => [key, values.result[index]]));
  } catch {
    complain();
    return new Map();
  }
}

addEventListener("beforeunload", (event) => unsaved && isOurs && event.preventDefault());

// A page that Back brings out of the browser's cache may have missed another tab's changes.
addEventListener("pageshow", (event) => event.persisted && location.reload());

// Two tabs would overwrite each other's corrections, so the newest takes the case.
const tabs = new BroadcastChannel("qpmihc");
tabs.postMessage("opened");

/** Resolves when another tab has taken the case. From then on this one stores nothing. */
export const takenOver = new Promise((resolve) => {
  tabs.onmessage = () => {
    isOurs = false;
    resolve();
  };
});
