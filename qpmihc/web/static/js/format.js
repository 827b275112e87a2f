// Numbers as text, and typed text as numbers.

export const percent = (value) => (value === null ? "–" : `${value.toFixed(1)}%`);

// A thin space groups thousands: a comma or a point would be a decimal mark to half of the readers.
export const whole = (value) =>
  value === null ? "–" : String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, "\u202f");

export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A number with a decimal point or comma and perhaps its unit, or else NaN. */
export function readNumber(text, unit) {
  const bare = text.replace(unit, "").trim().replace(",", ".");
  return /^\d*\.?\d+$/.test(bare) ? Number(bare) : NaN;
}

export const stem = (fileName) => fileName.replace(/(\.ome)?\.[a-z]+$/i, "");
