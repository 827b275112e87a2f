// Each class has a shape as well as a colour. The colours are Okabe and Ito's, which colour-blind eyes tell apart.

import { element } from "./dom.js";
import { model } from "./state.js";

const polygon = (corners, turn, reach) =>
  Array.from({ length: corners }, (_, index) => {
    const angle = 2 * Math.PI * (index / corners + turn);
    return [reach * Math.sin(angle), -reach * Math.cos(angle)];
  });

const POSITIVE = { color: "#f0e442", corners: polygon(4, 0, 1.35) };
const OTHERS = [
  { color: "#56b4e9", corners: polygon(12, 0, 0.9) },
  { color: "#e69f00", corners: polygon(3, 0, 1.4) },
  { color: "#009e73", corners: polygon(4, 1 / 8, 1.2) },
  { color: "#ffffff", corners: polygon(3, 1 / 2, 1.4) },
  POSITIVE,
  { color: "#cc79a7", corners: polygon(5, 0, 1.15) },
  { color: "#d55e00", corners: polygon(3, 1 / 4, 1.4) },
  { color: "#0072b2", corners: polygon(3, 3 / 4, 1.4) },
];
export const EDGE = "#10151c";

export function markerOf({ classes, positive }, name) {
  if (name === positive) return POSITIVE;
  const markers = OTHERS.filter((marker) => !positive || marker !== POSITIVE);
  const index = classes.filter((each) => each.name !== positive).findIndex((each) => each.name === name);
  return markers.at(index % markers.length);
}

export function drawMarkers(context, { color, corners }, points, radius) {
  Object.assign(context, { fillStyle: color, strokeStyle: EDGE, lineWidth: radius / 2, lineJoin: "round" });
  for (const { x, y } of points) {
    context.beginPath();
    for (const [across, down] of corners) context.lineTo(x + across * radius, y + down * radius);
    context.closePath();
    context.stroke();
    context.fill();
  }
}

export function swatch(name) {
  const canvas = element("canvas", { width: 32, height: 32, className: "swatch" });
  drawMarkers(canvas.getContext("2d"), markerOf(model(), name), [{ x: 16, y: 16 }], 9.5);
  return canvas;
}
