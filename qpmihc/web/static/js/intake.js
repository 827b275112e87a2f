// Snapshots that are dropped, picked or pasted.

import { request } from "./api.js";
import { add, clear, keepOpen, mayBeFinished, saveCase, select, startedText } from "./case.js";
import { byId } from "./dom.js";
import { plural, stem } from "./format.js";
import { ask, dismiss, isAsking, notify } from "./messages.js";
import { bitmapOf, thumbnailOf } from "./pictures.js";
import { chosenScale, fits } from "./preferences.js";
import { chooseScale } from "./scale-dialog.js";
import { changed, state } from "./state.js";

let batches = Promise.resolve();

export function listenForFiles() {
  const picker = byId("files");
  for (const button of document.querySelectorAll("[data-pick]")) button.onclick = () => picker.click();
  picker.onchange = () => {
    take(picker.files);
    picker.value = "";
  };
  addEventListener("paste", ({ target, clipboardData }) => {
    // A case's name copied from Excel or Word comes with a picture of itself.
    const isText = target.matches("input") && clipboardData.types.includes("text/plain");
    if (!isText) take(clipboardData.files);
  });
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", event.dataTransfer.types.includes("Files"));
  });
  addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dragging"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    take(event.dataTransfer.files);
  });
}

/** The files' case and scale are those chosen now, however long they wait to be read. */
async function take(fileList) {
  const arrivals = [...fileList].map((file) => ({ file, scale: chosenScale() }));
  if (!arrivals.length) return;
  dismiss("intake");
  if (isAsking()) return notify("Nothing was added. Answer the question first, then add the files again.", "intake");
  if (mayBeFinished() && !(await settleWhoseFiles(arrivals.length))) return;
  keepOpen();
  state.arriving.push(...arrivals);
  saveCase();
  changed();
  batches = batches.then(() => takeBatch(arrivals));
}

/** Resolves to whether the files are still wanted. If they are another patient's, the case is cleared first. */
async function settleWhoseFiles(count) {
  const [same, other] = ["Add to this case", "Clear it and start anew"];
  const text = `${state.name || "This case"} was begun on ${startedText()}, and has
    ${plural(state.snapshots.length, "snapshot")}. You are adding ${plural(count, "file")}.`;
  const choice = await ask("The same patient?", text, [same, other]);
  if (choice === other) clear();
  return Boolean(choice);
}

async function takeBatch(arrivals) {
  const isAwaited = (arrival) => state.arriving.includes(arrival);
  const added = [];
  for (const arrival of arrivals) {
    if (!isAwaited(arrival)) return;
    const snapshot = await read(arrival.file).catch((error) => error);
    if (!isAwaited(arrival)) return;
    state.arriving = state.arriving.filter((each) => each !== arrival);
    if (snapshot instanceof Error) notify(`${arrival.file.name} was not added. ${snapshot.message}`, "intake");
    else if (admit(snapshot, arrival.scale)) added.push(snapshot);
    if (added[0] === snapshot) select(snapshot);
    saveCase();
    changed();
  }
  for (const snapshot of added) {
    if (!snapshot.scale && state.snapshots.includes(snapshot) && !(await chooseScale(snapshot))) break;
  }
}

async function read(file) {
  const limit = state.limits.upload_bytes;
  if (file.size > limit) throw new Error(`It is larger than the limit of ${limit / 1e6} MB. Use qpmihc run for scans.`);
  // A copy, because camera programs often write each snapshot over the last.
  const original = new Blob([await file.arrayBuffer()], { type: file.type });
  const response = await request("picture", original);
  const picture = await response.blob();
  const bitmap = await bitmapOf(picture);
  const frame = { size: [bitmap.width, bitmap.height], orientation: Number(response.headers.get("X-Orientation")) };
  const files = { original, picture, thumbnail: thumbnailOf(bitmap, frame) };
  const statedUm = Number(response.headers.get("X-Pixel-Width-Um"));
  return { id: response.headers.get("X-Fingerprint"), name: file.name, ...frame, statedUm, files };
}

function admit(snapshot, chosen) {
  const twin = state.snapshots.find(({ id }) => id === snapshot.id);
  const scale = chosen && fits(chosen, snapshot) ? chosen : null;
  if (twin) notify(`${snapshot.name} is already in this case, as ${twin.name}. It counts once.`, "info");
  else add(Object.assign(snapshot, { name: unusedName(snapshot.name), scale, edits: [] }));
  return !twin;
}

/** Every pasted picture is called image.png, and the dots are saved under the name less its ending. */
function unusedName(name) {
  const taken = new Set(state.snapshots.map((snapshot) => stem(snapshot.name).toLowerCase()));
  let candidate = stem(name);
  for (let number = 2; taken.has(candidate.toLowerCase()); number++) candidate = `${stem(name)} (${number})`;
  return candidate + name.slice(stem(name).length);
}
