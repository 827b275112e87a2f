// The case's name, the model, the scale, and what the share is of.

import { chooseClass, chooseCutoffs, chooseModel, chooseThresholds, markFinished, rename, startNew } from "./case.js";
import { byId, setOptions } from "./dom.js";
import { readNumber } from "./format.js";
import { preferences, remember } from "./preferences.js";
import { cellClasses, labelOf, model, onChange, settings, state, thresholds } from "./state.js";

const cutoffInputs = [...byId("cutoffs").elements];
const thresholdInputs = [...byId("thresholds").querySelectorAll("input")];
const DARKEST = 3;

export function startControls() {
  byId("case-name").oninput = (event) => rename(event.target.value);
  // Typing over a name may be meant as going on to the next patient.
  byId("case-name").onfocus = (event) => (event.target.onchange = state.name ? markFinished : null);
  byId("model").onchange = (event) => chooseModel(event.target.value);
  byId("scale").onchange = (event) => remember({ scale: event.target.value });
  byId("positive").onchange = (event) => chooseClass(event.target.value);
  byId("cutoffs").onchange = readCutoffs;
  byId("thresholds").onchange = readThresholds;
  byId("own-thresholds").onclick = () => chooseThresholds(null);
  byId("new-case").onclick = startNew;
  byId("show-keys").onclick = () => byId("keys-dialog").showModal();
  const { upload_bytes: bytes, pixels } = state.limits;
  byId("limits").textContent = `up to ${bytes / 1e6} MB and ${pixels / 1e6} megapixels each`;
  onChange(render);
  onChange(renderThresholds);
}

function readCutoffs() {
  const filled = cutoffInputs.filter((input) => input.value.trim());
  const cutoffs = filled.map((input) => readNumber(input.value, "%"));
  const wrong = filled.find((_, index) => !(cutoffs[index] > 0 && cutoffs[index] < 100));
  for (const input of cutoffInputs) input.setCustomValidity(input === wrong ? "Give a number between 0 and 100." : "");
  if (wrong) wrong.reportValidity();
  else chooseCutoffs(cutoffs);
}

function readThresholds({ target }) {
  const densities = thresholdInputs.map((input) => readNumber(input.value, ""));
  const isValid = densities.every((density) => density > 0 && density < DARKEST);
  target.setCustomValidity(isValid ? "" : "Give an optical density. Faint DAB is about 0.2, and strong DAB 0.6.");
  if (!isValid) return target.reportValidity();
  // A threshold lifts those above it, as --threshold does.
  chooseThresholds(densities.map((_, index) => Math.max(...densities.slice(0, index + 1))));
  showThresholds();
}

function showThresholds() {
  thresholdInputs.forEach((input, index) => Object.assign(input, { value: thresholds()[index] }).setCustomValidity(""));
}

function renderThresholds() {
  byId("thresholds").hidden = !thresholds();
  if (!thresholds()) return;
  byId("own-thresholds").hidden = String(thresholds()) === String(model().scoring.cutoffs);
  if (!thresholdInputs.includes(document.activeElement)) showThresholds();
}

function render() {
  const { positive, cutoffs } = settings();
  const scales = preferences.scales.map(({ label, um }) => [
    label,
    label.includes(um) ? label : `${label} (${um} µm/px)`,
  ]);
  const classes = cellClasses().map((name) => [name, labelOf(name)]);
  byId("welcome").hidden = Boolean(state.selected);
  byId("workspace").hidden = !state.selected;
  byId("model-description").textContent = model().description;
  if (byId("case-name").value !== state.name) byId("case-name").value = state.name;
  setOptions(
    byId("model"),
    state.models.map(({ name }) => [name, name]),
    state.modelName,
  );
  setOptions(byId("scale"), [["", "Ask me"], ...scales], preferences.scale);
  setOptions(byId("positive"), [...(model().positive ? [] : [["", "No class"]]), ...classes], positive ?? "");
  byId("cutoffs").disabled = !positive;
  if (byId("cutoffs").contains(document.activeElement)) return;
  cutoffInputs.forEach((input, index) => Object.assign(input, { value: cutoffs[index] ?? "" }).setCustomValidity(""));
}
