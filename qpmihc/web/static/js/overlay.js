// Cells, outlines and drawn areas over a picture: on the screen and in downloads alike.

import { corrected } from "./edits.js";
import { EDGE, drawMarkers, markerOf } from "./markers.js";
import { zoomOf } from "./pictures.js";
import { model } from "./state.js";

const MARKER_UM = 1.3;
const UNREADABLE = "#ff7b72";
const outlineCache = new WeakMap();

/** The model that found a snapshot's cells. Another may have been chosen since a download began. */
export const modelOf = (snapshot) => model(snapshot.detection.snapshot.model);

/** The innermost brackets of WKT hold rings, in a form that SVG paths share. */
const pathOfWkt = (wkt) =>
  new Path2D(
    wkt
      .match(/[^()]+(?=\))/g)
      ?.map((ring) => `M${ring}Z`)
      .join(""),
  );
export const pathOfPoints = (points, end = "Z") => new Path2D(`M${points.join(" ")}${end}`);

export function moved(path, matrix) {
  const result = new Path2D();
  result.addPath(path, matrix);
  return result;
}

/** A coloured line with a dark edge, which shows on any stain. */
export function strokeWithEdge(context, path, color, width) {
  Object.assign(context, { lineJoin: "round", strokeStyle: EDGE, lineWidth: width * 1.6 }).stroke(path);
  Object.assign(context, { strokeStyle: color, lineWidth: width }).stroke(path);
}

function outlinesOf(snapshot) {
  const view = corrected(snapshot);
  if (!outlineCache.has(view)) {
    const { areas } = snapshot.detection.snapshot;
    const wkt = (name) => areas[name] ?? view.cells.filter((cell) => cell.name === name).map((cell) => cell.outline);
    const paths = modelOf(snapshot).classes.map(({ name }) => [name, pathOfWkt(String(wkt(name)))]);
    outlineCache.set(view, new Map(paths));
  }
  return outlineCache.get(view);
}

/** `unit` is the size of a screen pixel: 1 on the screen, and more in a large download. */
export function drawOverlay(context, snapshot, matrix, hidden, unit = 1) {
  const { cells, regions, exclusions } = corrected(snapshot);
  const { outlines, snapshot: found } = snapshot.detection;
  const pixelsPerUm = zoomOf(matrix) / found.pixel_size_um[0];
  const radius = Math.min(Math.max(MARKER_UM * pixelsPerUm * (outlines ? 0.6 : 1), 1.8 * unit), 6 * unit);
  for (const { name } of modelOf(snapshot).classes.filter((each) => !hidden.has(each.name))) {
    const marker = markerOf(modelOf(snapshot), name);
    const outline = moved(outlinesOf(snapshot).get(name), matrix);
    strokeWithEdge(context, outline, marker.color, Math.min(Math.max(radius * 0.7, 1.6 * unit), 2.5 * unit));
    const points = cells.filter((cell) => cell.name === name).map(({ x, y }) => matrix.transformPoint({ x, y }));
    drawMarkers(context, marker, points, radius);
  }
  for (const [, path] of unreadableOf(snapshot)) hatch(context, moved(path, matrix), unit);
  const onScreen = (rings) => rings.map((ring) => moved(pathOfPoints(ring), matrix));
  if (regions.length || exclusions.length) shade(context, onScreen(regions), onScreen(exclusions));
  for (const path of onScreen(regions)) strokeWithEdge(context, path, "#ffffff", 2 * unit);
  context.setLineDash([6 * unit, 6 * unit]);
  for (const path of onScreen(exclusions)) strokeWithEdge(context, path, "#ffffff", 2 * unit);
  context.setLineDash([]);
}

/** Each kind of unreadable area, such as "ink", with its outline. */
function unreadableOf({ detection }) {
  return Object.entries(detection.snapshot.unreadable ?? {}).map(([kind, wkt]) => [kind, pathOfWkt(wkt)]);
}

/** The kind of unreadable area at a point of the picture, if there is one. */
export function unreadableAt(snapshot, { x, y }) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  return unreadableOf(snapshot).find(([, path]) => context.isPointInPath(path, x, y, "evenodd"))?.[0];
}

function hatch(context, outline, unit) {
  const { width, height } = context.canvas;
  const lines = new Path2D();
  for (let x = 0; x < width + height; x += 14 * unit) lines.addPath(new Path2D(`M${x} 0l${-height} ${height}`));
  context.save();
  context.clip(outline, "evenodd");
  strokeWithEdge(context, lines, UNREADABLE, unit);
  context.restore();
  strokeWithEdge(context, outline, UNREADABLE, 2 * unit);
}

/** Darken what is not counted. */
function shade(context, regions, exclusions) {
  const { width, height } = context.canvas;
  const mask = Object.assign(new OffscreenCanvas(width, height).getContext("2d"), { fillStyle: EDGE });
  if (regions.length) mask.fillRect(0, 0, width, height);
  mask.setTransform(context.getTransform());
  mask.globalCompositeOperation = "destination-out";
  for (const path of regions) mask.fill(path);
  mask.globalCompositeOperation = "source-over";
  for (const path of exclusions) mask.fill(path);
  context.save();
  context.resetTransform();
  context.globalAlpha = 0.68;
  context.drawImage(mask.canvas, 0, 0);
  context.restore();
}

/** A bar of a round length, on a dark plate whose bottom left corner is at (x, y). */
export function drawScaleBar(context, snapshot, matrix, x, y, unit = 1) {
  const umPerPixel = snapshot.detection.snapshot.pixel_size_um[matrix.a ? 0 : 1] / zoomOf(matrix);
  const longestUm = 130 * unit * umPerPixel;
  const power = 10 ** Math.floor(Math.log10(longestUm));
  const lengthUm = [5, 2, 1].find((digit) => digit * power <= longestUm) * power;
  const length = lengthUm / umPerPixel;
  Object.assign(context, { fillStyle: `${EDGE}cc` }).fillRect(x, y - 32 * unit, length + 16 * unit, 32 * unit);
  Object.assign(context, { fillStyle: "#ffffff", font: `${12 * unit}px system-ui, sans-serif`, textAlign: "left" });
  context.fillRect(x + 8 * unit, y - 10 * unit, length, 3 * unit);
  context.fillText(`${Number(lengthUm.toPrecision(1))} µm`, x + 8 * unit, y - 16 * unit);
}
