// The table, the page to print, and the open snapshot's picture, dots and original.

import { blob } from "./api.js";
import { byId, saveFile } from "./dom.js";
import { forServer } from "./edits.js";
import { percent, plural, stem, whole } from "./format.js";
import { EDGE, drawMarkers } from "./markers.js";
import { notify } from "./messages.js";
import { currentNumbers } from "./numbers.js";
import { drawOverlay, drawScaleBar } from "./overlay.js";
import { bitmapOf, canvasOf } from "./pictures.js";
import { state, unanalysed } from "./state.js";

const PRINTED_SIDE = 1100;

const MAKERS = {
  table: async () => [await blob("table", (await wholeCase()).request), `${state.name || "case"}.csv`],
  original: async ({ files, name }) => [files.original, name],
  dots: async (snapshot) => [await blob("geojson", forServer(analysed(snapshot))), `${stem(snapshot.name)}.geojson`],
  async picture(snapshot) {
    const side = Math.max(...snapshot.size, PRINTED_SIDE);
    const canvas = await markedPicture(analysed(snapshot), await numbers(), side, state.hidden);
    return [await new Promise((resolve) => canvas.toBlob(resolve)), `${stem(snapshot.name)} with cells.png`];
  },
  async page() {
    const [counted, pictures] = [await wholeCase(), []];
    // Smaller pictures keep a case of many snapshots within the server's limit.
    const side = PRINTED_SIDE * Math.min(1, Math.sqrt(30 / state.snapshots.length));
    for (const snapshot of state.snapshots.map((each) => ({ ...each }))) {
      pictures.push((await markedPicture(snapshot, counted, side, new Set())).toDataURL("image/jpeg", 0.8));
    }
    return [await blob("page", { ...counted.request, pictures }), `${state.name || "case"}.html`];
  },
};

export function startDownloads() {
  for (const button of byId("downloads").querySelectorAll("button")) {
    button.onclick = () =>
      MAKERS[button.dataset.download](state.selected).then(
        ([content, name]) => saveFile(content, name),
        (error) => notify(`Nothing was downloaded. ${error.message}`),
      );
  }
}

function analysed(snapshot) {
  if (!snapshot.detection) throw new Error(`${snapshot.name} is not analysed yet.`);
  return snapshot;
}

async function numbers() {
  const counted = await currentNumbers();
  if (counted?.error) throw new Error(counted.error);
  return counted;
}

async function wholeCase() {
  const counted = await numbers();
  if (unanalysed()) throw new Error(`The case has ${plural(unanalysed(), "snapshot")} still to analyse or remove.`);
  return counted;
}

async function markedPicture(snapshot, { rows }, longestSide, hidden) {
  const { canvas, context, matrix } = canvasOf(await bitmapOf(snapshot.files.picture), snapshot, longestSide);
  const unit = longestSide / 800;
  drawOverlay(context, snapshot, matrix, hidden, unit);
  drawScaleBar(context, snapshot, matrix, 0, canvas.height, unit);
  drawLegend(context, rows.get(snapshot.id), hidden, unit);
  return canvas;
}

function drawLegend(context, row, hidden, unit) {
  const entries = [
    ...Object.entries(row.counts).map(([name, count]) => [name, whole(count)]),
    ...Object.entries(row.percent_of_tissue).map(([name, value]) => [name, `${percent(value)} of the tissue`]),
  ];
  const lines = entries.map(([name, value]) => `${name}: ${value}${hidden.has(name) ? " (hidden)" : ""}`);
  context.scale(unit, unit);
  context.font = "13px system-ui, sans-serif";
  const width = Math.max(...lines.map((line) => context.measureText(line).width));
  Object.assign(context, { fillStyle: `${EDGE}cc` }).fillRect(0, 0, width + 36, lines.length * 19 + 10);
  entries.forEach(([name], index) => {
    drawMarkers(context, name, [{ x: 14, y: 14 + index * 19 }], 5);
    Object.assign(context, { fillStyle: "#ffffff" }).fillText(lines[index], 27, 19 + index * 19);
  });
}
