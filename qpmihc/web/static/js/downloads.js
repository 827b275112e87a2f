// The table, the page to print, and the open snapshot's picture, dots and original.

import { blob } from "./api.js";
import { markFinished } from "./case.js";
import { byId, saveFile } from "./dom.js";
import { forServer } from "./edits.js";
import { percent, plural, stem, whole } from "./format.js";
import { EDGE, drawMarkers, markerOf } from "./markers.js";
import { dismiss, notify } from "./messages.js";
import { numbersOf } from "./numbers.js";
import { drawOverlay, drawScaleBar, modelOf } from "./overlay.js";
import { bitmapOf, canvasOf } from "./pictures.js";
import { frozenCase } from "./state.js";

const PRINTED_SIDE = 1100;

/** Each makes [content, file name] from the case as it was at the click, and never looks at the page's state. */
const MAKERS = {
  async table(frozen) {
    const { request } = await numbersOfWhole(frozen);
    return [await blob("table", request), `${frozen.name || "case"}.csv`];
  },
  async page(frozen) {
    const { request, rows } = await numbersOfWhole(frozen);
    // Smaller pictures keep a case of many snapshots within the server's limit.
    const side = PRINTED_SIDE * Math.min(1, Math.sqrt(30 / frozen.snapshots.length));
    const pictures = [];
    for (const snapshot of frozen.snapshots) {
      const canvas = await markedPicture(snapshot, rows.get(snapshot.id), side, new Set());
      pictures.push(canvas.toDataURL("image/jpeg", 0.8));
    }
    return [await blob("page", { ...request, pictures }), `${frozen.name || "case"}.html`];
  },
  async picture(frozen) {
    const snapshot = analysed(frozen.selected);
    const { rows } = await numbersOf(frozen);
    const side = Math.max(...snapshot.size, PRINTED_SIDE);
    const canvas = await markedPicture(snapshot, rows.get(snapshot.id), side, frozen.hidden, frozen.name);
    return [await new Promise((resolve) => canvas.toBlob(resolve)), `${stem(snapshot.name)} with cells.png`];
  },
  async dots({ selected }) {
    return [await blob("geojson", forServer(analysed(selected))), `${stem(selected.name)}.geojson`];
  },
  async original({ selected }) {
    return [selected.files.original, selected.name];
  },
};

export function startDownloads() {
  for (const button of byId("downloads").querySelectorAll("button")) button.onclick = () => download(button);
}

let underWay = 0;

async function download(button) {
  const frozen = frozenCase();
  dismiss("download");
  showWork(1);
  try {
    saveFile(...(await MAKERS[button.dataset.download](frozen)));
  } catch (error) {
    notify(`Nothing was downloaded${frozen.name ? ` for ${frozen.name}` : ""}. ${error.message}`, "download");
  }
  showWork(-1);
}

function showWork(change) {
  underWay += change;
  byId("working").textContent = underWay ? `Preparing ${plural(underWay, "download")}…` : "";
}

addEventListener("beforeunload", (event) => underWay && event.preventDefault());

function analysed(snapshot) {
  if (!snapshot.detection) throw new Error(`${snapshot.name} is not analysed yet.`);
  return snapshot;
}

/** Whoever takes the whole case's numbers has probably finished with this patient. */
function numbersOfWhole(frozen) {
  const { unanalysed } = frozen;
  if (unanalysed) throw new Error(`The case has ${plural(unanalysed, "snapshot")} still to analyse or remove.`);
  markFinished();
  return numbersOf(frozen);
}

async function markedPicture(snapshot, row, longestSide, hidden, caseName = "") {
  const { canvas, context, matrix } = canvasOf(await bitmapOf(snapshot.files.picture), snapshot, longestSide);
  const unit = longestSide / 800;
  drawOverlay(context, snapshot, matrix, hidden, unit);
  drawScaleBar(context, snapshot, matrix, 0, canvas.height, unit);
  drawLegend(context, legendLines(modelOf(snapshot), row, hidden, caseName), unit);
  return canvas;
}

/** Each line has a text, and perhaps a marker. */
function legendLines(model, row, hidden, caseName) {
  const values = [
    ...Object.entries(row.counts).map(([name, count]) => [name, whole(count)]),
    ...Object.entries(row.percent_of_tissue).map(([name, value]) => [name, `${percent(value)} of the tissue`]),
  ];
  const classes = values.map(([name, value]) => ({
    text: `${model.labels[name]}: ${value}${hidden.has(name) ? " (hidden)" : ""}`,
    marker: markerOf(model, name),
  }));
  const listed = (label, codes) => (codes.length ? [{ text: `${label}: ${codes.join(", ")}` }] : []);
  const title = caseName ? [{ text: caseName }] : [];
  if (row.unreadable_mm2) classes.push({ text: "Hatched: unreadable, not counted" });
  return [...title, ...classes, ...listed("Withheld", row.withheld_by), ...listed("Accepted", row.accepted)];
}

function drawLegend(context, lines, unit) {
  context.scale(unit, unit);
  context.font = "13px system-ui, sans-serif";
  const width = Math.max(...lines.map(({ text }) => context.measureText(text).width));
  Object.assign(context, { fillStyle: `${EDGE}cc` }).fillRect(0, 0, width + 36, lines.length * 19 + 10);
  lines.forEach(({ text, marker }, index) => {
    if (marker) drawMarkers(context, marker, [{ x: 14, y: 14 + index * 19 }], 5);
    Object.assign(context, { fillStyle: "#ffffff" }).fillText(text, marker ? 27 : 9, 19 + index * 19);
  });
}
