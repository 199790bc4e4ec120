// One plane of a tensor as a heat map, with a selector for each other axis and a histogram of all the values.

import { readAddress, remember } from "./address.js";
import { NON_FINITE, css, palette } from "./colours.js";
import { el, fill, svg } from "./dom.js";
import { BETWEEN_PAUSES, BINS, brief, pause, summary } from "./tensor.js";

const AXIS_NAMES = { N: "Batch", D: "Depth", C: "Channel", O: "Filter", I: "Channel" };
const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const MOST_PIXELS = 512;
/** Colouring a pixel takes about as long as reading this many values. */
const PIXEL_COST = 8;
const MOST_MARKS = 1024;
const TALLEST = 340;
const LONGEST_ROW = 64;

const clamp = (value, length) => Math.max(0, Math.min(length - 1, value));

/** Keeps the viewers' plane in the address, and the same in all of them. */
export function sharePlane(viewers) {
  const select = (index) => viewers.forEach((viewer) => viewer.select(index));
  select((readAddress().query.plane ?? "").split(",").map(Number));
  for (const viewer of viewers) {
    viewer.onSelect = (index) => {
      select(index);
      remember({ plane: String(index) });
    };
  }
}

export class Viewer {
  /** Called with the index under the pointer, or null. */
  onPoint = () => {};
  /** Called with the index when a selector moves. */
  onSelect = () => {};
  #drawings = 0;

  /** `range` replaces the tensor's own in the colours, so that two tensors can be compared by eye. */
  constructor(name, tensor, { layout = tensor.info.layout, signed = false, range, action } = {}) {
    const { shape } = tensor;
    const order = tensor.info.file_layout ?? layout;
    this.tensor = tensor;
    this.letters = shape.length > 1 && order?.length >= shape.length ? order.toUpperCase().slice(-shape.length) : "";
    this.index = shape.map(() => 0);
    this.selectors = [];
    this.element = el(
      "figure.card.stack.viewer",
      { ariaLabel: name },
      el("figcaption", el("div.row.spread", el("h3", name), action)),
    );
    if (tensor.problem || !tensor.stored.length) {
      this.element.append(el("p.empty", `Nothing to show: ${tensor.problem ?? "the tensor is empty"}.`));
      return;
    }
    this.element.firstChild.append(el("p.muted.mono", summary({ ...tensor, layout: this.letters })));
    this.#chooseAxes();
    this.#build(name);
    tensor.statistics().then(async (statistics) => {
      this.colourOf = palette(range ?? statistics, signed);
      this.stands = statistics.nan + statistics.above + statistics.below ? "nonFinite" : signed && "largest";
      await this.#draw();
      this.#describe(statistics);
    });
  }

  #chooseAxes() {
    const { shape } = this.tensor;
    const spatial = [..."HW"].map((letter) => this.letters.indexOf(letter));
    const long = [...shape.keys()].filter((axis) => shape[axis] > 1);
    const isPicture = spatial.every((axis) => axis >= 0) && spatial.some((axis) => shape[axis] > 1);
    [this.rowAxis, this.columnAxis] = isPicture ? spatial : [long.at(-2), long.at(-1)];
    this.length = shape[this.columnAxis] ?? 1;
    // A long vector is folded into rows.
    this.isFolded = this.rowAxis === undefined && this.length > LONGEST_ROW;
    this.columns = this.isFolded ? Math.ceil(Math.sqrt(this.length * 2)) : this.length;
    this.rows = shape[this.rowAxis] ?? Math.ceil(this.length / this.columns);
  }

  #build(name) {
    const { rows, columns } = this;
    const aspect = Math.max(1 / 6, Math.min(12, columns / rows));
    this.canvas = el("canvas", { width: Math.min(columns, MOST_PIXELS), height: Math.min(rows, MOST_PIXELS) });
    this.marks = svg("svg", { viewBox: `0 0 ${columns} ${rows}`, preserveAspectRatio: "none" });
    const style = { aspectRatio: aspect, width: `min(100%, ${TALLEST * aspect}px)` };
    const ariaLabel = `Heat map of ${name}. The arrow keys move between cells.`;
    const map = el("div.map", { style, tabIndex: 0, role: "application", ariaLabel }, this.canvas, this.marks);
    let cell = [0, 0];
    const pointAt = (row, column) => this.#point((cell = [clamp(row, rows), clamp(column, columns)]));
    map.onpointermove = map.onpointerdown = ({ offsetX, offsetY }) =>
      pointAt(Math.floor((offsetY / map.clientHeight) * rows), Math.floor((offsetX / map.clientWidth) * columns));
    map.onfocus = () => pointAt(...cell);
    map.onblur = map.onpointerleave = () => document.activeElement === map || this.#point(null);
    map.onkeydown = (event) => {
      if (!(event.key in STEPS)) return;
      event.preventDefault();
      pointAt(...cell.map((position, axis) => position + STEPS[event.key][axis]));
    };
    this.readout = el("p.readout", { ariaLive: "polite" });
    this.details = el("div.stack.viewer", el("p.muted.busy", "Reading the values…"));
    this.element.append(
      map,
      this.readout,
      ...this.tensor.shape.flatMap((_, axis) => this.#selector(axis)),
      this.details,
    );
    this.show(null);
  }

  #selector(axis) {
    const length = this.tensor.shape[axis];
    if (length === 1 || axis === this.rowAxis || axis === this.columnAxis) return [];
    const name = AXIS_NAMES[this.letters[axis]] ?? `Axis ${axis}`;
    const input = el("input", { type: "range", max: length - 1, value: 0, ariaLabel: name });
    input.oninput = () => {
      this.select(this.index.with(axis, input.valueAsNumber));
      this.onSelect(this.index);
    };
    this.selectors[axis] = { input, output: el("output", "0") };
    return el("div.selector", name, input, this.selectors[axis].output);
  }

  /** Shows the plane that holds this index. */
  select(index) {
    const before = String(this.index);
    this.selectors.forEach(({ input, output }, axis) => {
      this.index[axis] = input.value = output.value = clamp(index[axis] || 0, this.tensor.shape[axis]);
    });
    if (String(this.index) === before) return;
    this.#draw();
    this.show(null);
  }

  #point(cell) {
    let index = cell && [...this.index];
    if (cell && this.rowAxis !== undefined) index[this.rowAxis] = cell[0];
    if (cell && this.columnAxis !== undefined) {
      index[this.columnAxis] = this.isFolded ? cell[0] * this.columns + cell[1] : cell[1];
      if (index[this.columnAxis] >= this.length) index = null;
    }
    this.show(index);
    this.onPoint(index);
  }

  /** Marks one cell and gives its value. */
  show(index) {
    if (!index) return this.mark(null, el("span.muted", this.#hint()));
    return this.mark(
      index.map((position) => [position]),
      `[${index.join(", ")}] = ${this.tensor.textAt(index)}`,
    );
  }

  /** A map of one colour would otherwise look broken. */
  #hint() {
    return this.isFlat ? `This whole plane is ${this.tensor.textAt(this.index)}.` : "Point at a cell for its value.";
  }

  /** `positions` lists, for each axis, the indices to mark. */
  mark(positions, text) {
    if (!this.readout) return;
    fill(this.readout, text);
    const [rows, columns] = [this.rowAxis, this.columnAxis].map((axis) => (positions ? (positions[axis] ?? [0]) : []));
    const boxes =
      rows.length * columns.length > MOST_MARKS
        ? [[columns[0], rows[0], columns.at(-1) - columns[0] + 1, rows.at(-1) - rows[0] + 1]]
        : rows.flatMap((row) => columns.map((at) => [at % this.columns, row + Math.floor(at / this.columns), 1, 1]));
    const rectangles = boxes.map(([x, y, width, height]) => svg("rect", { x, y, width, height }));
    fill(this.marks, rectangles);
  }

  /** Where a pixel covers many cells it shows the first, unless one is not finite or, in a difference, larger. */
  async #draw() {
    if (!this.colourOf) return;
    const { tensor, rows, columns, stands } = this;
    const { width, height } = this.canvas;
    const image = new ImageData(width, height);
    const origin = tensor.offsetOf(this.index);
    const columnStride = tensor.strides[this.columnAxis] ?? 0;
    const rowStride = tensor.strides[this.rowAxis] ?? columns * columnStride;
    const cells = this.isFolded ? this.length : Infinity;
    const turn = ++this.#drawings;
    const between = Math.ceil(BETWEEN_PAUSES / (width * PIXEL_COST + (stands ? (rows * columns) / height : 0)));
    let isFlat = rows * columns > 1 && width === columns && height === rows;
    this.isFlat = false;
    for (let y = 0; y < height; y++) {
      if (y && y % between === 0) await pause();
      if (turn !== this.#drawings) return;
      const [top, bottom] = [y, y + 1].map((edge) => Math.floor((edge * rows) / height));
      for (let x = 0; x < width; x++) {
        const left = Math.floor((x * columns) / width);
        const right = Math.floor(((x + 1) * columns) / width);
        if (top * columns + left >= cells) continue;
        let shown = tensor.at(origin + top * rowStride + left * columnStride);
        for (let row = top; stands && row < bottom; row++) {
          for (let column = left; column < right && row * columns + column < cells; column++) {
            const value = tensor.at(origin + row * rowStride + column * columnStride);
            if (!Number.isFinite(value) || (stands === "largest" && Math.abs(value) > Math.abs(shown))) shown = value;
          }
        }
        isFlat &&= tensor.stored[origin + top * rowStride + left * columnStride] === tensor.stored[origin];
        image.data.set(this.colourOf(shown), (y * width + x) * 4);
        image.data[(y * width + x) * 4 + 3] = 255;
      }
    }
    this.canvas.getContext("2d").putImageData(image, 0, 0);
    this.isFlat = isFlat;
    if (!this.marks.firstChild) this.show(null);
  }

  #describe(statistics) {
    const { low, high, bins } = statistics;
    const histogram = el("canvas.histogram", { width: BINS * 12, height: 80, role: "img", ariaLabel: "Histogram" });
    const context = histogram.getContext("2d");
    const tallest = Math.max(...bins);
    bins.forEach((count, bin) => {
      context.fillStyle = css(this.colourOf(low + ((bin + 0.5) / BINS) * (high - low)));
      context.fillRect(bin * 12, 72, 12, 8);
      context.fillStyle = "#8896a5";
      context.fillRect(bin * 12 + 1, 70, 10, -Math.ceil((count / tallest) * 70));
    });
    const oddities = Object.entries(NON_FINITE)
      .filter(([kind]) => statistics[kind])
      .map(([kind, { name, colour }]) =>
        el("span.tag", el("span.swatch", { style: { background: css(colour) } }), `${statistics[kind]} × ${name}`),
      );
    fill(
      this.details,
      low <= high && [histogram, el("div.row.spread.range", el("span", brief(low)), el("span", brief(high)))],
      oddities.length > 0 && el("div.row", oddities),
    );
  }
}
