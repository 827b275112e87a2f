// A snapshot's corrections are a list of edits on what the model found. Undo takes the last one away.

const views = new WeakMap();

export const isDrawing = (edit) => "ring" in edit;

/** The cells, regions and exclusions after the edits. Each change makes a new list, so the list keys the cache. */
export function corrected({ detection, edits, thresholds }) {
  if (!views.has(edits)) views.set(edits, apply(detection, edits, thresholds));
  return views.get(edits);
}

function apply({ snapshot, outlines }, edits, thresholds) {
  const { x, y, classes, dab } = snapshot.cells;
  const cells = classes.map((name, id) => ({ id, x: x[id], y: y[id], name, outline: outlines?.[id], dab: dab?.[id] }));
  // The first threshold gives a DAB model's classes, and the user's corrections overrule it.
  if (thresholds) for (const cell of cells) cell.name = cell.dab >= thresholds[0] ? "Positive" : "Negative";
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
  const { detection, thresholds } = snapshot;
  const columns = { x: column("x"), y: column("y"), classes: column("name"), dab: thresholds ? column("dab") : null };
  return { ...detection.snapshot, cells: columns, thresholds, regions, exclusions };
}
