// The viewer with its tool bar, legend and keyboard shortcuts.

import { redo, select, undo } from "./case.js";
import { byId, element, fill, setOptions } from "./dom.js";
import { swatch } from "./markers.js";
import { drawOverlay, drawScaleBar, moved, pathOfPoints, strokeWithEdge } from "./overlay.js";
import { zoomOf } from "./pictures.js";
import { cellClasses, changed, labelOf, model, onChange, state } from "./state.js";
import { HINTS, Tools } from "./tools.js";
import { Viewer } from "./viewer.js";

const tools = new Tools();
const buttons = [...byId("tools").children];
let shown = null;

const viewer = new Viewer(byId("view"), {
  paint,
  click: (point) => state.selected.detection && tell(tools.click(state.selected, point, zoomOf(viewer.matrix))),
  isTracing: () => state.selected.detection && tools.isDrawing,
  endTrace: () => tell(tools.close(state.selected)),
  trace(point) {
    tools.trace(point, zoomOf(viewer.matrix));
    viewer.redraw();
  },
});

export function startStage() {
  for (const button of buttons) button.onclick = () => chooseTool(button.dataset.tool);
  for (const button of document.querySelectorAll("[data-zoom]")) {
    button.onclick = () => (button.dataset.zoom === "fit" ? viewer.fit() : viewer.zoom(Number(button.dataset.zoom)));
  }
  byId("undo").onclick = () => undo(state.selected);
  byId("redo").onclick = () => redo(state.selected);
  byId("class").onchange = (event) => (tools.className = event.target.value);
  addEventListener("keydown", shortcut);
  onChange(render);
  tell(HINTS.move);
}

function tell(words) {
  byId("hint").textContent = words;
  viewer.redraw();
}

function chooseTool(name) {
  Object.assign(tools, { name, corners: [] });
  tell(HINTS[name]);
  render();
}

function paint(context) {
  if (!state.selected?.detection) return;
  drawOverlay(context, state.selected, viewer.matrix, state.hidden);
  const corners = tools.corners.map(({ x, y }) => [x, y]);
  if (corners.length) {
    const path = moved(pathOfPoints(corners, ""), viewer.matrix);
    const first = viewer.matrix.transformPoint(tools.corners[0]);
    path.rect(first.x - 4, first.y - 4, 8, 8);
    strokeWithEdge(context, path, "#ffffff", 2);
  }
  drawScaleBar(context, state.selected, viewer.matrix, 10, viewer.canvas.clientHeight - 10);
}

function render() {
  const snapshot = state.selected;
  if (snapshot !== shown) tools.corners = [];
  viewer.show((shown = snapshot));
  viewer.canvas.dataset.tool = tools.name;
  for (const button of buttons) button.ariaPressed = button.dataset.tool === tools.name;
  byId("undo").disabled = !snapshot?.detection || !snapshot.edits.length;
  byId("redo").disabled = !snapshot?.undone.length;
  if (!cellClasses().includes(tools.className)) tools.className = model().positive ?? cellClasses()[0];
  setOptions(
    byId("class"),
    cellClasses().map((name) => [name, labelOf(name)]),
    tools.className,
  );
  byId("class-choice").hidden = tools.name !== "add" && tools.name !== "reclassify";
  const kinds = Object.keys(snapshot?.detection?.snapshot.unreadable ?? {});
  const unreadable = kinds.length && element("span", { className: "unreadable" }, `Unreadable: ${kinds.join(", ")}`);
  fill(byId("legend"), model().classes.map(legendEntry), unreadable);
}

function legendEntry({ name }, index) {
  const onchange = () => {
    if (!state.hidden.delete(name)) state.hidden.add(name);
    changed();
  };
  const box = element("input", { type: "checkbox", id: `show-${index}`, checked: !state.hidden.has(name), onchange });
  return element("label", { title: "Hidden cells still count" }, box, swatch(name), labelOf(name));
}

function shortcut(event) {
  // A menu keeps the focus after a choice, and would take N, for the next snapshot, as choosing Negative.
  const isCharacter = /^\S$/.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (state.selected && isCharacter && event.target.matches("select")) event.preventDefault();
  const isTyping = event.target.matches("input:not([type=checkbox])");
  if (!state.selected || isTyping || event.altKey || document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  const tool = buttons.find((button) => button.ariaKeyShortcuts === key)?.dataset.tool;
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" && key !== "y") return;
    (key === "y" || event.shiftKey ? redo : undo)(state.selected);
  } else if (tool) {
    chooseTool(tool);
    viewer.canvas.focus();
  } else if (key === "escape") chooseTool(tools.name);
  else if (key === "n" || key === "p") {
    select(state.snapshots[state.snapshots.indexOf(state.selected) + (key === "n" ? 1 : -1)] ?? state.selected);
  } else if (key === "h") state.hidden = new Set(state.hidden.size ? [] : model().classes.map(({ name }) => name));
  else if (cellClasses()[key - 1]) tools.className = cellClasses()[key - 1];
  else return;
  event.preventDefault();
  changed();
}
