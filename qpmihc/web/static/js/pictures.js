// A snapshot's pixels. Places stay in the file's own frame, as in QuPath, and only the display follows EXIF.

import { element } from "./dom.js";

const THUMBNAIL_SIDE = 320;
let last = {};

/** A decoded picture takes 4 bytes a pixel, so only the last one is kept. */
export function bitmapOf(picture) {
  if (last.picture !== picture) last = { picture, bitmap: createImageBitmap(picture) };
  return last.bitmap;
}

/** The matrix that stands the picture upright, and its size once it does. */
export function upright({ size: [width, height], orientation }) {
  const turns = {
    2: [-1, 0, 0, 1, width, 0],
    3: [-1, 0, 0, -1, width, height],
    4: [1, 0, 0, -1, 0, height],
    5: [0, 1, 1, 0, 0, 0],
    6: [0, 1, -1, 0, height, 0],
    7: [0, -1, -1, 0, height, width],
    8: [0, -1, 1, 0, 0, width],
  };
  const matrix = new DOMMatrix(turns[orientation]);
  return matrix.a ? { matrix, width, height } : { matrix, width: height, height: width };
}

/** How many screen pixels a matrix gives one of the picture's. */
export const zoomOf = (matrix) => Math.hypot(matrix.a, matrix.b);

export function drawPicture(context, bitmap, matrix) {
  const { a, b, c, d, e, f } = matrix;
  context.save();
  context.transform(a, b, c, d, e, f);
  context.drawImage(bitmap, 0, 0);
  context.restore();
}

/** A canvas with the upright picture at this longest side, and the matrix that put it there. */
export function canvasOf(bitmap, snapshot, longestSide) {
  const { matrix: turn, width, height } = upright(snapshot);
  const zoom = longestSide / Math.max(width, height);
  const canvas = element("canvas", { width: Math.ceil(width * zoom), height: Math.ceil(height * zoom) });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "medium" });
  const matrix = new DOMMatrix().scale(zoom).multiply(turn);
  drawPicture(context, bitmap, matrix);
  return { canvas, context, matrix };
}

export const thumbnailOf = (bitmap, snapshot) =>
  canvasOf(bitmap, snapshot, THUMBNAIL_SIDE).canvas.toDataURL("image/jpeg");
