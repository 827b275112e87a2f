// Asking for a snapshot's scale: a remembered one, a typed one, or one measured on a scale bar.

import { analyse, mayAnalyseAgain } from "./case.js";
import { byId, element, fill } from "./dom.js";
import { plural, readNumber } from "./format.js";
import { strokeWithEdge } from "./overlay.js";
import { forgetScale, preferences, rememberScale, sameSize } from "./preferences.js";
import { changed, state } from "./state.js";
import { Viewer, distance } from "./viewer.js";

const MICRONS = /[µμu]m(\/(px|pixel))?/i;
const SHORTEST_BAR_PIXELS = 20;

const dialog = byId("scale-dialog");
const form = dialog.querySelector("form");
const inputs = form.elements;
let ends = [];

const viewer = new Viewer(byId("scale-view"), {
  click(point) {
    ends = ends.length === 1 ? [...ends, point] : [point];
    measure();
  },
  paint(context) {
    const path = new Path2D();
    const points = ends.map((end) => viewer.matrix.transformPoint(end));
    for (const { x, y } of points) path.lineTo(x, y);
    for (const { x, y } of points) path.addPath(new Path2D(`M${x} ${y - 10}v20`));
    strokeWithEdge(context, path, "#f0e442", 2);
  },
});

const typedSizes = () => inputs.um.value.split(/[x×]/i).map((part) => readNumber(part, MICRONS));

function validate() {
  const isScale = typedSizes().length <= 2 && typedSizes().every((um) => um > 0);
  inputs.um.setCustomValidity(isScale ? "" : "Give µm per pixel as a number, such as 0.25.");
  // Another value is another objective: it must not take over a remembered name unless that is typed again.
  const isOutdated = ({ label, um }) => label === inputs.label.value && um !== inputs.um.value;
  if (preferences.scales.some(isOutdated)) inputs.label.value = "";
}

function measure() {
  const pixels = ends.length === 2 ? distance(...ends) : 0;
  const um = readNumber(inputs.bar.value, MICRONS);
  const steps = ["", "Now click the other end.", `The line is ${pixels.toFixed(1)} pixels long.`];
  const isShort = ends.length === 2 && pixels < SHORTEST_BAR_PIXELS;
  byId("measured").textContent = isShort ? "That line is too short to measure. Click both ends." : steps[ends.length];
  // Half a measurement must not leave the last one's value standing.
  if (inputs.bar.value) inputs.um.value = pixels && !isShort && um ? (um / pixels).toPrecision(4) : "";
  validate();
  viewer.redraw();
}

function listKnown() {
  const row = (scale, index) => {
    const use = () => {
      inputs.um.value = scale.um;
      inputs.label.value = scale.label;
      validate();
    };
    const forget = () => {
      forgetScale(scale);
      listKnown();
      changed();
    };
    const detail = element("span", { className: "quiet" }, `${scale.um} µm/px, for ${scale.size.join(" × ")} pixels`);
    return element(
      "li",
      {},
      element("button", { type: "button", id: `known-${index}`, onclick: use }, scale.label, detail),
      element(
        "button",
        { type: "button", className: "link", ariaLabel: `Forget ${scale.label}`, onclick: forget },
        "Forget",
      ),
    );
  };
  fill(byId("known-scales"), preferences.scales.map(row));
}

/** Resolves to the scale that the user gave, or to null. */
function askForScale(snapshot, peerCount) {
  form.reset();
  ends = [];
  measure();
  listKnown();
  byId("scale-subject").textContent = `${snapshot.name}, ${snapshot.size.join(" × ")} pixels`;
  byId("scale-peers").hidden = !peerCount;
  byId("scale-peers").lastChild.textContent = `Also for ${plural(peerCount, "other snapshot")} of this size`;
  inputs.peers.checked = true;
  dialog.showModal();
  viewer.show(snapshot);
  return new Promise((resolve) => {
    let scale = null;
    form.onsubmit = (event) => {
      event.preventDefault();
      const um = typedSizes().join("x");
      scale = {
        label: inputs.label.value.trim() || `${um} µm/px, ${snapshot.size.join(" × ")}`,
        um,
        size: snapshot.size,
      };
      dialog.close();
    };
    dialog.onclose = () => {
      viewer.show(null);
      resolve(scale);
    };
  });
}

/** Give a scale to this snapshot, and to those like it. Resolves to whether the user did. */
export async function chooseScale(snapshot) {
  if (dialog.open) return false;
  const isPeer = (other) => other !== snapshot && sameSize(other, snapshot) && other.scale?.um === snapshot.scale?.um;
  const peers = state.snapshots.filter(isPeer);
  const scale = await askForScale(snapshot, peers.length);
  if (!scale) return false;
  const chosen = [snapshot, ...(inputs.peers.checked ? peers : [])].filter((each) => each.scale?.um !== scale.um);
  if (!(await mayAnalyseAgain(chosen))) return false;
  rememberScale(scale);
  for (const each of chosen) analyse(Object.assign(each, { scale }));
  changed();
  return true;
}

inputs.bar.oninput = measure;
inputs.um.oninput = validate;
inputs.cancel.onclick = () => dialog.close();
