// What the browser remembers from case to case: scales, the model, its thresholds, and each class's cutoffs.

const DEFAULTS = { scales: [], scale: "", model: "", settings: {}, thresholds: {} };

export const preferences = { ...DEFAULTS, ...JSON.parse(localStorage.getItem("preferences")) };

export function remember(changes) {
  localStorage.setItem("preferences", JSON.stringify(Object.assign(preferences, changes)));
}

/** A scale is { label, um, size }: µm a pixel as it was typed, and the size of the snapshots that it is for. */
export const chosenScale = () => preferences.scales.find(({ label }) => label === preferences.scale) ?? null;

export const knownScale = ({ label, um }) => preferences.scales.find((each) => each.label === label && each.um === um);

/** Choose this scale for new snapshots. A known one that was only lent to a picture of another size stays as it is. */
export function rememberScale(scale) {
  const known = knownScale(scale);
  if (known && !sameSize(known, scale)) return;
  const others = preferences.scales.filter(({ label }) => label !== scale.label);
  remember({ scales: [...others, scale], scale: scale.label });
}

export function forgetScale({ label }) {
  const scale = preferences.scale === label ? "" : preferences.scale;
  remember({ scales: preferences.scales.filter((known) => known.label !== label), scale });
}

export const sameSize = (a, b) => String(a.size.toSorted()) === String(b.size.toSorted());

/** Not if the snapshot has another size, and so another camera or binning, nor if its file states another scale. */
export function fits(scale, snapshot) {
  const isContradicted = snapshot.statedUm && Math.abs(parseFloat(scale.um) / snapshot.statedUm - 1) > 0.03;
  return sameSize(scale, snapshot) && !isContradicted;
}
