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

const UM_IN = { nm: 0.001, mm: 1000 };
const UNIT = /(nm|[µμu]m|mm)(\s*\/\s*(px|pixel))?\s*$/i;

/** A length in µm, from a number with perhaps nm, µm or mm after it. NaN if it is none. */
export function readLength(text) {
  const unit = text.match(UNIT)?.[1].toLowerCase();
  const digits = text.replace(/(?<=\d)[\s'’](?=\d{3}(\D|$))/g, "");
  return Number((readNumber(digits, UNIT) * (UM_IN[unit] ?? 1)).toPrecision(12));
}

/** Whether a bar's length, such as 1,000 or 1.000, is a thousand to some readers and one to others. */
export const isAmbiguous = (text) => /^\s*[1-9]\d{0,2}[.,]\d{3}(?!\d|\s*mm)/i.test(text);

export const stem = (fileName) => fileName.replace(/(\.ome)?\.[a-z]+$/i, "");
