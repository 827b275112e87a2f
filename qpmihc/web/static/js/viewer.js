// A canvas that pans and zooms by mouse, touch and keyboard, and tells its owner where it was clicked or drawn on.

import { strokeWithEdge } from "./overlay.js";
import { bitmapOf, drawPicture, upright, zoomOf } from "./pictures.js";

const DRAG_PIXELS = 4;
const MOST_ZOOM = 16;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

export class Viewer {
  /** From the picture's pixels to the canvas's CSS pixels. */
  matrix = new DOMMatrix();
  #snapshot = null;
  #bitmap = null;
  #isFitted = true;
  #isQueued = false;
  #usesKeys = false;
  #pointers = new Map();
  #gesture = null;

  /** `owner` has paint(context) and click(point), and may have isTracing(), trace(point) and endTrace(). */
  constructor(canvas, owner) {
    Object.assign(this, { canvas, owner });
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.redraw())).observe(canvas);
    canvas.onpointerdown = (event) => this.#press(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#release(event);
    canvas.onkeydown = (event) => this.#key(event);
    canvas.onkeyup = () => this.#useKeys(true);
    canvas.onblur = () => this.#useKeys(false);
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  async show(snapshot) {
    if (snapshot === this.#snapshot) return this.redraw();
    this.#snapshot = snapshot;
    this.#bitmap = this.#gesture = null;
    this.fit();
    const bitmap = snapshot && (await bitmapOf(snapshot.files.picture));
    if (snapshot === this.#snapshot) this.#bitmap = bitmap;
    this.redraw();
  }

  fit() {
    if (this.#snapshot) {
      const { matrix, width, height } = upright(this.#snapshot);
      const { x, y } = this.#centre;
      this.matrix = new DOMMatrix()
        .translate(x, y)
        .scale(this.#fittingZoom)
        .translate(-width / 2, -height / 2);
      this.matrix.multiplySelf(matrix);
    }
    this.#isFitted = true;
    this.redraw();
  }

  zoom(factor, { x, y } = this.#centre) {
    const now = zoomOf(this.matrix);
    const next = Math.max(Math.min(now * factor, MOST_ZOOM), this.#fittingZoom / 2);
    this.#transform(
      new DOMMatrix()
        .translate(x, y)
        .scale(next / now)
        .translate(-x, -y),
    );
  }

  redraw() {
    if (!this.#isQueued) requestAnimationFrame(() => this.#draw());
    this.#isQueued = true;
  }

  get #centre() {
    return { x: this.canvas.clientWidth / 2, y: this.canvas.clientHeight / 2 };
  }

  get #fittingZoom() {
    const { width, height } = upright(this.#snapshot);
    return Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
  }

  #transform(change) {
    this.matrix = change.multiply(this.matrix);
    this.#isFitted = false;
    this.redraw();
  }

  #pan(across, down) {
    this.#transform(new DOMMatrix().translate(across, down));
  }

  #inPicture(point) {
    const { x, y } = this.matrix.inverse().transformPoint(point);
    return { x, y };
  }

  #draw() {
    this.#isQueued = false;
    const { canvas } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!this.#bitmap || !canvas.width || !canvas.height) return;
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "medium" });
    context.scale(devicePixelRatio, devicePixelRatio);
    drawPicture(context, this.#bitmap, this.matrix);
    this.owner.paint(context);
    const { x, y } = this.#centre;
    const cross = new Path2D(`M${x - 16} ${y}h11m10 0h11M${x} ${y - 16}v11m0 10v11`);
    if (this.#usesKeys) strokeWithEdge(context, cross, "#ffffff", 2);
  }

  #useKeys(usesKeys) {
    this.#usesKeys = usesKeys;
    this.redraw();
  }

  #place(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  #press(event) {
    if (event.button === 2) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, this.#place(event));
    this.#gesture = this.#pointers.size > 1 || event.button === 1 ? "pan" : "click";
    this.#useKeys(false);
  }

  #move(event) {
    const [before, now] = [this.#pointers.get(event.pointerId), this.#place(event)];
    if (!before || (this.#gesture === "click" && distance(before, now) < DRAG_PIXELS)) return;
    if (this.#gesture === "click") {
      this.#gesture = this.owner.isTracing?.() ? "trace" : "pan";
      if (this.#gesture === "trace") this.owner.trace(this.#inPicture(before));
    }
    const [, other] = [...this.#pointers].find(([id]) => id !== event.pointerId) ?? [];
    if (this.#gesture === "trace") this.owner.trace(this.#inPicture(now));
    else this.#pan((now.x - before.x) / this.#pointers.size, (now.y - before.y) / this.#pointers.size);
    if (other && distance(before, other)) {
      this.zoom(distance(now, other) / distance(before, other), { x: (now.x + other.x) / 2, y: (now.y + other.y) / 2 });
    }
    this.#pointers.set(event.pointerId, now);
  }

  #release(event) {
    if (!this.#pointers.delete(event.pointerId) || event.type === "pointercancel") return;
    if (this.#gesture === "click") this.owner.click(this.#inPicture(this.#place(event)));
    if (this.#gesture === "trace") this.owner.endTrace();
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoom(2 ** (-pixels / (event.ctrlKey ? 80 : 350)), this.#place(event));
  }

  #key(event) {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROWS) this.#pan(...ARROWS[key].map((step) => step * (event.shiftKey ? 2 : 20)));
    else if (key === "+" || key === "=") this.zoom(1.5);
    else if (key === "-") this.zoom(1 / 1.5);
    else if (key === "0") this.fit();
    else if (key === "Enter" || key === " ") this.owner.click(this.#inPicture(this.#centre));
    else return;
    event.preventDefault();
    this.#useKeys(true);
  }
}
