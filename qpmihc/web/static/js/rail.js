// The list of the case's snapshots.

import { select } from "./case.js";
import { byId, element, fill } from "./dom.js";
import { percent, plural } from "./format.js";
import { state } from "./state.js";

export function renderRail() {
  const { length: count } = state.arriving;
  const reading = count ? `Reading ${plural(count, "file")}…` : "";
  byId("reading").textContent = reading;
  const arriving = reading && element("li", { className: "quiet" }, reading);
  fill(byId("snapshots"), state.snapshots.map(entry), arriving);
}

function entry(snapshot) {
  const [text, kind] = status(snapshot);
  const button = element(
    "button",
    { id: `open-${snapshot.id}`, ariaCurrent: snapshot === state.selected, onclick: () => select(snapshot) },
    element("img", { src: snapshot.files.thumbnail, alt: "", draggable: false }),
    element("span", { className: "name", title: snapshot.name }, snapshot.name),
    element("span", { className: `status ${kind}` }, text),
  );
  return element("li", {}, button);
}

function status({ id, scale, error, detection }) {
  const row = detection && state.numbers?.rows?.get(id);
  if (!scale) return ["Needs a scale", "warning"];
  if (error) return ["Failed", "warning"];
  if (!row) return [detection ? "…" : "Analysing…", ""];
  if (row.cells === null) return ["Withheld", "warning"];
  if (!row.included) return ["Left out", "warning"];
  const text = row.positive_percent === null ? plural(row.cells, "cell") : percent(row.positive_percent);
  return detection.tally.flags.length ? [`${text}, flagged`, "warning"] : [text, ""];
}
