// Asking for a snapshot's scale: a remembered one, a typed one, or one measured on a scale bar.

import { json } from "./api.js";
import { analyse, mayAnalyseAgain } from "./case.js";
import { byId, element, fill } from "./dom.js";
import { isAmbiguous, plural, readLength } from "./format.js";
import { strokeWithEdge } from "./overlay.js";
import { forgetScale, knownScale, preferences, remember, rememberScale, sameSize } from "./preferences.js";
import { changed, state } from "./state.js";
import { Viewer, distance } from "./viewer.js";

const SHORTEST_BAR_PIXELS = 20;

const dialog = byId("scale-dialog");
const form = dialog.querySelector("form");
const inputs = form.elements;
let ends = [];
let subject = null;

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

const typedSizes = () => inputs.um.value.split(/(?<![pi])[x×]/i).map(readLength);

function validate() {
  const isScale = typedSizes().length <= 2 && typedSizes().every((um) => um > 0);
  inputs.um.setCustomValidity(isScale ? "" : "Give µm per pixel as a number, such as 0.25.");
  // Another value is another objective: it must not take over a remembered name unless that is typed again.
  const isOutdated = ({ label, um }) => label === inputs.label.value && um !== inputs.um.value;
  if (preferences.scales.some(isOutdated)) inputs.label.value = "";
  const known = knownScale({ label: inputs.label.value, um: inputs.um.value });
  const warning = "This picture has another size. The scale holds if it was cropped, but not if it was resized.";
  byId("scale-note").textContent = known && !sameSize(known, subject) ? warning : "";
}

function measure() {
  const pixels = ends.length === 2 ? distance(...ends) : 0;
  const um = readLength(inputs.bar.value);
  const fault = faultOf(pixels, um);
  const length = um ? `${um} µm, and ` : "";
  const steps = ["", "Now click the other end.", `The line is ${length}${pixels.toFixed(1)} pixels long.`];
  byId("measured").textContent = fault || steps[ends.length];
  // Half a measurement must not leave the last one's value standing.
  if (inputs.bar.value) inputs.um.value = pixels && !fault ? (um / pixels).toPrecision(4) : "";
  validate();
  viewer.redraw();
}

function faultOf(pixels, um) {
  const typed = inputs.bar.value.trim();
  if (isAmbiguous(inputs.bar.value)) return `${typed} can be read in two ways. Type it with no comma or point.`;
  if (inputs.bar.value && !(um > 0)) return "Give the length as a number, such as 50, 50 µm or 0.05 mm.";
  return ends.length === 2 && pixels < SHORTEST_BAR_PIXELS ? "That line is too short to measure. Click both ends." : "";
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

/** Resolves to the scale that the user gave and the server can use, or to null. */
function askForScale(snapshot, peerCount) {
  form.reset();
  ends = [];
  subject = snapshot;
  measure();
  listKnown();
  const stated = snapshot.statedUm ? ` The file says ${snapshot.statedUm} µm per pixel.` : "";
  byId("scale-subject").textContent = `${snapshot.name}, ${snapshot.size.join(" × ")} pixels.${stated}`;
  byId("scale-peers").hidden = !peerCount;
  byId("scale-peers").lastChild.textContent = `Also for ${plural(peerCount, "other snapshot")} of this size`;
  inputs.peers.checked = true;
  dialog.showModal();
  viewer.show(snapshot);
  return new Promise((resolve) => {
    let scale = null;
    form.onsubmit = async (event) => {
      event.preventDefault();
      const { size } = snapshot;
      const um = typedSizes().join("x");
      const label = inputs.label.value.trim() || `${um} µm/px, ${size.join(" × ")}`;
      const query = new URLSearchParams({ model: state.modelName, pixel_size_um: um, width: size[0], height: size[1] });
      const refusal = await json(`scale?${query}`).then(
        () => "",
        (error) => error.message,
      );
      if (subject !== snapshot) return;
      byId("scale-note").textContent = refusal;
      if (refusal) return;
      scale = { label, um, size };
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
  const hasSameScale = (other) => other.scale?.um === snapshot.scale?.um && other.statedUm === snapshot.statedUm;
  const isPeer = (other) => other !== snapshot && sameSize(other, snapshot) && hasSameScale(other);
  const peers = state.snapshots.filter(isPeer);
  const scale = await askForScale(snapshot, peers.length);
  if (!scale) return false;
  const chosen = [snapshot, ...(inputs.peers.checked ? peers : [])].filter((each) => each.scale?.um !== scale.um);
  if (!(await mayAnalyseAgain(chosen))) return false;
  rememberScale(scale);
  snapshot.wasMeasuredOn = ends.length === 2;
  for (const each of chosen) analyse(Object.assign(each, { scale }));
  // One snapshot was put right while others keep their scale, so nothing says which the next will have.
  if (peers.some((peer) => peer.scale && peer.scale.um !== scale.um)) remember({ scale: "" });
  changed();
  return true;
}

inputs.bar.oninput = measure;
inputs.um.oninput = validate;
inputs.cancel.onclick = () => dialog.close();
