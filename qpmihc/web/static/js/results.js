// The server's numbers, for the case and for the open snapshot.

import { analyse, edit, include, mayAnalyseAgain, remove, update } from "./case.js";
import { byId, element, fill } from "./dom.js";
import { percent, plural, whole } from "./format.js";
import { swatch } from "./markers.js";
import { isCounting, recount } from "./numbers.js";
import { chooseScale } from "./scale-dialog.js";
import { labelOf, model, state, unanalysed } from "./state.js";

const quiet = (...children) => element("p", { className: "quiet" }, ...children);
const note = (text, action) => element("p", { className: "note" }, text, action && " ", action);
const link = (id, text, onclick) => element("button", { id, className: "link", onclick }, text);
const heading = (title, detail) => element("h2", {}, title, element("span", { title: detail }, detail));

export function renderResults() {
  if (!state.selected) return;
  byId("case-result").ariaBusy = byId("snapshot-result").ariaBusy = isCounting();
  fill(byId("case-result"), caseCard());
  fill(byId("snapshot-result"), snapshotCard(state.selected));
}

function caseCard() {
  const { summary, error } = state.numbers ?? {};
  if (error) return [heading("Case", ""), note(error, link("recount", "Try again", recount))];
  if (!summary) return [heading("Case", ""), quiet("No snapshot is analysed yet.")];
  const numbers = summary.case;
  const cells = numbers.cells === null ? "" : `, ${plural(numbers.cells, "cell")}`;
  return [
    heading("Case", plural(numbers.fields, "field") + cells),
    ...share(numbers, summary.positive, numbers.fields > 1 ? "between fields" : "within the one field"),
    model().denominator && quiet(`Counted: ${model().denominator}.`),
    numbers.positive_percent !== null && gauge(numbers),
    verdicts(numbers),
    scores(numbers),
    model().scoring && grading(summary.thresholds),
    unanalysed() && note(`Not counted yet: ${plural(unanalysed(), "snapshot")}.`),
    ...numbers.notes.map((text) => note(text)),
    counts(numbers),
  ];
}

function snapshotCard(snapshot) {
  const { name, scale, detection, error, edits } = snapshot;
  const numbers = detection && state.numbers?.rows?.get(snapshot.id);
  const again = link("again", "Analyse again", async () => (await mayAnalyseAgain([snapshot])) && analyse(snapshot));
  const isOutdated = detection && detection.snapshot.model_hash !== model().hash;
  const leaveOut = () => update(snapshot, { included: false });
  const onchange = ({ target }) => (target.checked ? include(snapshot, numbers) : leaveOut());
  const box = numbers && element("input", { type: "checkbox", id: "included", checked: numbers.included, onchange });
  const setScale = link("set-scale", scale ? "Change" : "Give the scale", () => chooseScale(snapshot));
  return [
    heading("This snapshot", name),
    error && note(error, again),
    isOutdated && note("The server's model has changed since this was analysed.", again),
    scale && !detection && !error && quiet("Analysing…"),
    ...(numbers ? fieldNumbers(snapshot, numbers) : []),
    scale
      ? quiet(`${plural(edits.length, "correction")}. Scale ${scale.um} µm/px. `, setScale)
      : note("The scale is not known.", setScale),
    element(
      "div",
      { className: "row" },
      box && element("label", { className: "check" }, box, "Count in the case"),
      link("remove", "Remove", () => remove(snapshot)),
    ),
  ];
}

function fieldNumbers(snapshot, numbers) {
  const { positive } = state.numbers.summary;
  return [
    ...numbers.notes.map((text) => note(text)),
    remedies(snapshot, numbers),
    ...share(numbers, positive, "within this field"),
    verdicts(numbers),
    scores(numbers),
    counts(numbers),
  ];
}

/** What the user can do about a flag or a repeated field. */
function remedies(snapshot, numbers) {
  const { acceptable: doubts, accepted, repeat } = numbers;
  // The numbers on show are out of date while new ones are counted, so a second click must do nothing.
  const button = (id, text, onclick) => element("button", { id, onclick, disabled: isCounting() }, text);
  const accept = () => update(snapshot, { accept: [...(snapshot.accept ?? []), ...doubts] });
  const withhold = () => update(snapshot, { accept: [], included: snapshot.included === false ? false : null });
  const cutOut = () => edit(snapshot, { type: "exclusion", ring: repeat.outline });
  const buttons = [
    doubts.length && button("accept", "I have checked it: accept", accept),
    accepted.length && button("withhold", "Withhold again", withhold),
    repeat?.outline && button("cut-out", "Leave out the shared part", cutOut),
    repeat && button("instead", "Count this one instead", () => include(snapshot, numbers)),
  ].filter(Boolean);
  return buttons.length && element("div", { className: "remedies" }, buttons);
}

function share({ positive_percent: value, interval_percent: interval }, positive, source) {
  if (value === null) return [];
  const range = interval && element("b", {}, `${interval[0].toFixed(1)} to ${percent(interval[1])}`);
  return [
    element("p", { className: "share" }, element("strong", {}, percent(value)), ` ${labelOf(positive)}`),
    element("p", {}, range ? ["95% interval ", range, ` ${source}`] : `No interval can be given ${source}.`),
  ];
}

function scores({ h_score: score, percent_by_grade: percents }) {
  if (score === null) return null;
  const grades = percents.map((value, index) => `${index + 1}+: ${percent(value)}`).join(", ");
  const detail = element("span", { className: "quiet" }, grades);
  return element("p", { className: "h-score" }, "H-score ", element("b", {}, score.toFixed(1)), " ", detail);
}

/** The user's thresholds outlast the case, so the next patient's numbers say that they are in use. */
function grading(thresholds) {
  const { cutoffs, caveat } = model().scoring;
  if (String(thresholds) === String(cutoffs)) return caveat && quiet(caveat);
  return note(`Graded by your thresholds of ${thresholds.join(", ")}, not the model's. ${caveat}`);
}

function gauge({ positive_percent: value, interval_percent: interval, positions }) {
  const at = (className, left, text) => element("span", { className, style: { left: `${left}%` } }, text);
  const range = interval && at("range", interval[0]);
  if (range) range.style.width = `${interval[1] - interval[0]}%`;
  const cutoffs = positions.map(({ cutoff_percent: cutoff }) => at("cutoff", cutoff, `${cutoff}%`));
  return element("div", { className: "gauge", ariaHidden: true }, range, cutoffs, at("value", value));
}

function verdicts({ positions }) {
  const items = positions.map(({ verdict, text }) => element("li", { className: verdict }, text));
  return items.length && element("ul", { className: "verdicts" }, items);
}

function counts(numbers) {
  const row = (label, ...values) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, label),
      values.map((text) => element("td", {}, text)),
    );
  const cells = Object.entries(numbers.counts).map(([name, count]) =>
    row([swatch(name), labelOf(name)], whole(count), `${whole(numbers.per_mm2[name])} per mm²`),
  );
  const areas = Object.entries(numbers.percent_of_tissue).map(([name, value]) =>
    row([swatch(name), labelOf(name)], percent(value), "of the tissue"),
  );
  const tissue = row("Tissue", numbers.tissue_mm2?.toFixed(3) ?? "–", "mm²");
  const unreadable = numbers.unreadable_mm2 && row("Unreadable", numbers.unreadable_mm2.toFixed(3), "mm², not counted");
  return element("table", { className: "counts" }, cells, areas, tissue, unreadable);
}
