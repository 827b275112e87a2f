// Snapshots that are dropped, picked or pasted.

import { request } from "./api.js";
import { add, select } from "./case.js";
import { byId } from "./dom.js";
import { stem } from "./format.js";
import { notify } from "./messages.js";
import { bitmapOf, thumbnailOf } from "./pictures.js";
import { scaleFor } from "./preferences.js";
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
  addEventListener("paste", (event) => take(event.clipboardData.files));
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

function take(fileList) {
  const files = [...fileList];
  state.arriving += files.length;
  changed();
  batches = batches.then(() => takeBatch(files));
}

async function takeBatch(files) {
  // A new case has a new list: the rest of the last patient's files must not arrive in it.
  const destination = state.snapshots;
  const added = [];
  for (const file of files) {
    try {
      const snapshot = await read(file);
      if (state.snapshots === destination && admit(snapshot)) added.push(snapshot);
      if (added[0] === snapshot) select(snapshot);
    } catch (error) {
      notify(`${file.name} was not added. ${error.message}`);
    }
    state.arriving -= 1;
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
  return { id: response.headers.get("X-Fingerprint"), name: file.name, ...frame, files };
}

function admit(snapshot) {
  const twin = state.snapshots.find(({ id }) => id === snapshot.id);
  if (twin) notify(`${snapshot.name} is already in this case, as ${twin.name}. It counts once.`, "info");
  else add(Object.assign(snapshot, { name: unusedName(snapshot.name), scale: scaleFor(snapshot), edits: [] }));
  return !twin;
}

/** Every pasted picture is called image.png, and the dots are saved under the name less its ending. */
function unusedName(name) {
  const taken = new Set(state.snapshots.map((snapshot) => stem(snapshot.name).toLowerCase()));
  let candidate = stem(name);
  for (let number = 2; taken.has(candidate.toLowerCase()); number++) candidate = `${stem(name)} (${number})`;
  return candidate + name.slice(stem(name).length);
}
