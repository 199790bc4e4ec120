// A tensor's values, whatever their dtype and order in the file.

import { DTYPES, holdsBitsOf } from "./dtypes.js";
import { sizeOf } from "./npy.js";

/** Long scans stop after this many values, to let the page draw and take input. */
export const BETWEEN_PAUSES = 1 << 19;
export const BINS = 48;

export const pause = () => new Promise((resume) => setTimeout(resume));

async function scan(count, visit) {
  for (let begin = 0; begin < count; begin += BETWEEN_PAUSES) {
    if (begin) await pause();
    visit(begin, Math.min(count, begin + BETWEEN_PAUSES));
  }
}

export class Tensor {
  /** The TensorInfo, for the layout and the scale. */
  info = {};
  /** The file that it was read from, if any. */
  file;
  #statistics;

  constructor({ shape, dtype, stored, fortran = false, isUntyped = false }) {
    Object.assign(this, { shape, dtype, stored, fortran, isUntyped });
    this.strides = shape.map((_, axis) => sizeOf(fortran ? shape.slice(0, axis) : shape.slice(axis + 1)));
    const table = DTYPES[dtype]?.table;
    this.at = table ? (offset) => table[stored[offset]] : (offset) => Number(stored[offset]);
  }

  static unreadable(problem) {
    return Object.assign(new Tensor({ shape: [0], stored: [] }), { problem });
  }

  #changed(changes) {
    return Object.assign(new Tensor({ ...this, ...changes }), { info: this.info, file: this.file });
  }

  /** With the values that its bits have in the stated type, if the file could not name that. */
  as(dtype) {
    return holdsBitsOf(this.dtype, dtype) ? this.#changed({ dtype }) : this;
  }

  /** With outer axes of 1 added or dropped, if that gives the other's shape. */
  withOuterAxesOf({ shape }) {
    const fits = !this.problem && String(significantAxes(this.shape)) === String(significantAxes(shape));
    return fits ? this.#changed({ shape }) : this;
  }

  /** The real values of a tensor in C order. */
  dequantized() {
    const { quantization, ...info } = this.info;
    if (!quantization) return this;
    const { scale, zero_point: zero = [0], axis = 0 } = quantization;
    const pick = (list, offset) => list[Math.floor(offset / (this.strides.at(axis) ?? 1)) % list.length];
    const stored = Float32Array.from(this.stored, (_, at) => (this.at(at) - pick(zero, at)) * pick(scale, at));
    return Object.assign(new Tensor({ shape: this.shape, dtype: "float32", stored }), { info });
  }

  offsetOf(index) {
    return index.reduce((offset, position, axis) => offset + position * this.strides[axis], 0);
  }

  /** The offset of the element that comes at `flat` in C order. */
  offsetInOrder(flat) {
    if (!this.fortran) return flat;
    let offset = 0;
    for (let axis = this.shape.length - 1; axis >= 0; flat = Math.floor(flat / this.shape[axis--])) {
      offset += (flat % this.shape[axis]) * this.strides[axis];
    }
    return offset;
  }

  /** The shortest text that names this very value, and for a quantised one what it stands for. */
  textAt(index) {
    const offset = this.offsetOf(index);
    const value = this.at(offset);
    if (Object.is(value, -0)) return "-0";
    if (this.dtype === "bool") return String(value !== 0);
    for (let digits = 1; this.dtype === "float32" && digits <= 9; digits++) {
      const short = Number(value.toPrecision(digits));
      if (Math.fround(short) === value) return String(short);
    }
    const text = String(this.dtype.endsWith("int64") ? this.stored[offset] : value);
    const { scale, zero_point: zero = 0, axis } = this.info.quantization ?? {};
    if (scale === undefined) return text;
    const pick = (given) => [given].flat()[index[axis]] ?? [given].flat()[0];
    return `${text} (${brief((value - pick(zero)) * pick(scale))})`;
  }

  statistics() {
    return (this.#statistics ??= this.#measure());
  }

  async #measure() {
    const found = { low: Infinity, high: -Infinity, nan: 0, above: 0, below: 0, bins: new Uint32Array(BINS) };
    await scan(this.stored.length, (begin, end) => {
      for (let offset = begin; offset < end; offset++) {
        const value = this.at(offset);
        if (!Number.isFinite(value)) found[value > 0 ? "above" : value < 0 ? "below" : "nan"]++;
        else {
          if (value < found.low) found.low = value;
          if (value > found.high) found.high = value;
        }
      }
    });
    const perBin = BINS / (found.high - found.low || 1);
    await scan(this.stored.length, (begin, end) => {
      for (let offset = begin; offset < end; offset++) {
        const value = this.at(offset);
        if (Number.isFinite(value)) found.bins[Math.min(BINS - 1, Math.floor((value - found.low) * perBin))]++;
      }
    });
    return found;
  }
}

/** A shape without its outer axes of 1. */
export const significantAxes = (shape) => (shape[0] === 1 ? significantAxes(shape.slice(1)) : shape);
export const brief = (value) =>
  String(Number.isInteger(value) && Math.abs(value) < 1e9 ? value : +value.toPrecision(5));
export const summary = ({ dtype, shape, layout }) => `${dtype} [${shape.join(", ")}] ${layout ?? ""}`.trim();

/** actual - expected. Equal infinities, and NaN against NaN, are no difference. `worst` is the largest's index. */
export async function difference(expected, actual) {
  if (actual.problem) return Tensor.unreadable("actual was not read");
  if (String(expected.shape) !== String(actual.shape)) return Tensor.unreadable("the shapes differ");
  const stored = new Float64Array(expected.stored.length);
  let [worst, largest] = [-1, 0];
  await scan(stored.length, (begin, end) => {
    for (let flat = begin; flat < end; flat++) {
      const ours = expected.offsetInOrder(flat);
      const theirs = actual.offsetInOrder(flat);
      if (typeof expected.stored[ours] === "bigint" && typeof actual.stored[theirs] === "bigint") {
        stored[flat] = Number(actual.stored[theirs] - expected.stored[ours]);
      } else if (!Object.is(actual.at(theirs), expected.at(ours))) stored[flat] = actual.at(theirs) - expected.at(ours);
      const size = Number.isNaN(stored[flat]) ? Infinity : Math.abs(stored[flat]);
      if (size > largest) [worst, largest] = [flat, size];
    }
  });
  const tensor = new Tensor({ shape: expected.shape, dtype: "float64", stored });
  const index = tensor.strides.map((stride, axis) => Math.floor(worst / stride) % tensor.shape[axis]);
  return Object.assign(tensor, { worst: worst >= 0 && index, info: { ...expected.info, quantization: undefined } });
}
