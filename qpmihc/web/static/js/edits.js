// A snapshot's corrections are a list of edits on what the model found. Undo takes the last one away.

const views = new WeakMap();

export const isDrawing = (edit) => "ring" in edit;

/** The cells, regions and exclusions after the edits. Each change makes a new list, so the list keys the cache. */
export function corrected({ detection, edits }) {
  if (!views.has(edits)) views.set(edits, apply(detection, edits));
  return views.get(edits);
}

function apply({ snapshot, outlines }, edits) {
  const { x, y, classes } = snapshot.cells;
  const cells = classes.map((name, id) => ({ id, x: x[id], y: y[id], name, outline: outlines?.[id] }));
  for (const { type, id, ...changes } of edits) {
    if (type === "add") cells.push({ id: cells.length, ...changes });
    if (type === "delete") cells[id] = null;
    if (type === "reclassify") cells[id].name = changes.name;
  }
  const rings = (type) => edits.filter((edit) => edit.type === type).map((edit) => edit.ring);
  return { cells: cells.filter(Boolean), regions: rings("region"), exclusions: rings("exclusion") };
}

/** The corrected snapshot as the API takes it. */
export function forServer(snapshot) {
  const { cells, regions, exclusions } = corrected(snapshot);
  const column = (key) => cells.map((cell) => cell[key]);
  const columns = { x: column("x"), y: column("y"), classes: column("name") };
  return { ...snapshot.detection.snapshot, cells: columns, regions, exclusions };
}
