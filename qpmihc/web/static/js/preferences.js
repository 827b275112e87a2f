// What the browser remembers from case to case: scales, the model, and each model's settings.

const DEFAULTS = { scales: [], scale: "", model: "", settings: {} };

export const preferences = { ...DEFAULTS, ...JSON.parse(localStorage.getItem("preferences")) };

export function remember(changes) {
  localStorage.setItem("preferences", JSON.stringify(Object.assign(preferences, changes)));
}

/** A scale is { label, um, size }: µm a pixel as it was typed, and the size of the snapshots that it is for. */
export function rememberScale(scale) {
  forgetScale(scale);
  remember({ scales: [...preferences.scales, scale], scale: scale.label });
}

export function forgetScale({ label }) {
  const scale = preferences.scale === label ? "" : preferences.scale;
  remember({ scales: preferences.scales.filter((known) => known.label !== label), scale });
}

export const sameSize = (a, b) => String(a.size.toSorted()) === String(b.size.toSorted());

/** The chosen scale, unless the snapshot has another size: then it has another camera or binning, or was resized. */
export function scaleFor(snapshot) {
  return preferences.scales.find((scale) => scale.label === preferences.scale && sameSize(scale, snapshot)) ?? null;
}
