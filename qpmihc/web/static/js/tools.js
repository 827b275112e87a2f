// What a click or a stroke on the picture does.

import { edit } from "./case.js";
import { corrected } from "./edits.js";
import { unreadableAt } from "./overlay.js";
import { cellClasses, labelOf, state } from "./state.js";
import { distance } from "./viewer.js";

const REACH_PIXELS = 10;
const REACH_UM = 4;
const SAME_CELL_UM = 1.5;

const DRAW = "Drag round it, or click its corners and then the first one again.";
export const HINTS = {
  move: "Drag to move, scroll to zoom.",
  add: "Click the centre of a missed cell.",
  delete: "Click a cell to delete it.",
  reclassify: "Click a cell to give it this class. If it has it already, it gets the next.",
  region: `Count only inside a region. ${DRAW}`,
  exclusion: `Leave an area out. ${DRAW}`,
};

const rounded = ({ x, y }) => ({ x: Math.round(x * 10) / 10, y: Math.round(y * 10) / 10 });

/** Each action returns a few words on what it did, or on why it did nothing. */
export class Tools {
  name = "move";
  className = "";
  /** The corners of an outline that is still open. */
  corners = [];

  get isDrawing() {
    return this.name === "region" || this.name === "exclusion";
  }

  click(snapshot, point, zoom) {
    if (this.name === "move") return HINTS.move;
    if (this.isDrawing) return this.#corner(snapshot, point, REACH_PIXELS / zoom);
    const umPerPixel = snapshot.detection.snapshot.pixel_size_um[0];
    if (this.name === "add") return this.#add(snapshot, point, SAME_CELL_UM / umPerPixel);
    const shown = corrected(snapshot).cells.filter(({ name }) => !state.hidden.has(name));
    const cell = nearest(shown, point, Math.max(REACH_PIXELS / zoom, REACH_UM / umPerPixel));
    if (!cell) return "There is no cell here.";
    return this.name === "delete" ? this.#delete(snapshot, cell) : this.#reclassify(snapshot, cell);
  }

  trace(point, zoom) {
    if (!this.corners.length || distance(point, this.corners.at(-1)) > REACH_PIXELS / zoom) this.corners.push(point);
  }

  close(snapshot) {
    const ring = this.corners
      .splice(0)
      .map(rounded)
      .map(({ x, y }) => [x, y]);
    if (ring.length < 3) return "An outline needs at least three corners.";
    edit(snapshot, { type: this.name, ring });
    return this.name === "region" ? "Drew a region. Only cells in regions count." : "Left an area out.";
  }

  #corner(snapshot, point, reach) {
    const ends = [this.corners[0], this.corners.at(-1)];
    if (this.corners.length && ends.some((end) => distance(end, point) < reach)) return this.close(snapshot);
    this.corners.push(point);
    return HINTS[this.name];
  }

  #add(snapshot, point, sameCell) {
    const [width, height] = snapshot.size;
    if (point.x < 0 || point.y < 0 || point.x > width || point.y > height) return "That is outside the snapshot.";
    const unreadable = unreadableAt(snapshot, point);
    if (unreadable) return `This is unreadable (${unreadable}), so no cell counts here.`;
    const twin = nearest(corrected(snapshot).cells, point, sameCell);
    if (twin) return `There is already a ${labelOf(twin.name)} cell here.`;
    state.hidden.delete(this.className);
    edit(snapshot, { type: "add", ...rounded(point), name: this.className });
    return `Added a ${labelOf(this.className)} cell.`;
  }

  #delete(snapshot, cell) {
    edit(snapshot, { type: "delete", id: cell.id });
    return `Deleted a ${labelOf(cell.name)} cell.`;
  }

  #reclassify(snapshot, cell) {
    const names = cellClasses();
    const name = cell.name === this.className ? names[(names.indexOf(cell.name) + 1) % names.length] : this.className;
    edit(snapshot, { type: "reclassify", id: cell.id, name });
    return `Changed a cell from ${labelOf(cell.name)} to ${labelOf(name)}.`;
  }
}

function nearest(cells, point, reach) {
  const near = cells.filter((cell) => distance(cell, point) <= reach);
  return near.sort((a, b) => distance(a, point) - distance(b, point))[0];
}
