// A tensor's values, whatever their dtype and order in the file.

import { DTYPES, readNpy, sizeOf } from "./npy.js";
import { isZip, unzip } from "./zip.js";

/** Long scans stop after this many values, to let the page draw and take input. */
export const BETWEEN_PAUSES = 1 << 19;
const LARGEST_EXAMPLE = 1 << 23;
const TENSOR_FILE = /^(?!__MACOSX).*\.(npy|bin|raw|hex|mem)$/i;
export const BINS = 48;

const everyPattern = Uint32Array.from({ length: 1 << 16 }, (_, bits) => bits);
const WIDENED = {
  bfloat16: new Float32Array(everyPattern.map((bits) => bits << 16).buffer),
  float16: Float32Array.from(everyPattern, (bits) => {
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
    if (exponent === 31) return fraction ? NaN : sign * Infinity;
    return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
  }),
};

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

  constructor({ shape, dtype, stored, fortran = false }) {
    Object.assign(this, { shape, dtype, stored, fortran });
    this.strides = shape.map((_, axis) => sizeOf(fortran ? shape.slice(0, axis) : shape.slice(axis + 1)));
    const table = WIDENED[dtype];
    this.at = table ? (offset) => table[stored[offset]] : (offset) => Number(stored[offset]);
  }

  static unreadable(problem) {
    return Object.assign(new Tensor({ shape: [0], stored: [] }), { problem });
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

export const brief = (value) =>
  String(Number.isInteger(value) && Math.abs(value) < 1e9 ? value : +value.toPrecision(5));
export const summary = ({ dtype, shape, layout }) => `${dtype} [${shape.join(", ")}] ${layout ?? ""}`.trim();

export async function readTensor(file) {
  const tensor = await readNpy(file).then(
    (parts) => new Tensor(parts),
    (error) => Tensor.unreadable(error.message),
  );
  return Object.assign(tensor, { file });
}

/** The arrays of an npz by name, or the one of an npy under `name`. */
export async function readTensors(file, name = "output") {
  if (!(await isZip(file))) return { [name]: await readTensor(file) };
  const tensors = [];
  for (const member of (await unzip(file)).filter((it) => TENSOR_FILE.test(it.name))) {
    const tensor = await readTensor(member.content);
    if (member.comment.startsWith("{")) tensor.info = JSON.parse(member.comment);
    tensors.push([member.name.slice(0, -4), tensor]);
  }
  return Object.fromEntries(tensors);
}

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

function storedExample(dtype, fraction) {
  if (dtype === "float16") return 0x2e66 + fraction * (0x3c00 - 0x2e66);
  if (dtype === "bfloat16") return 0x3dcd + fraction * (0x3f80 - 0x3dcd);
  if (dtype.startsWith("float")) return Math.round(100 + fraction * 900) / 1000;
  const whole = Math.round(fraction * (dtype === "bool" ? 1 : 100));
  return dtype.endsWith("64") ? BigInt(whole) : whole;
}

/** The values that an input spells out, or else repeatable ones: from 0.1 to 1, or from 0 to 100 for integers. */
export function exampleTensor(name, { shape, dtype = "float32", data }) {
  if (data !== undefined) {
    const values = [data].flat(Infinity);
    const stored = Float64Array.from(values, Number);
    return Object.assign(new Tensor({ shape: shape ?? [values.length], dtype: "float64", stored }), { dtype });
  }
  if (!Array.isArray(shape) || !(dtype in DTYPES) || !(sizeOf(shape) <= LARGEST_EXAMPLE)) {
    throw new Error(
      `${name} needs a file: example values need a dtype, and a shape of up to ${LARGEST_EXAMPLE} elements.`,
    );
  }
  const stored = new DTYPES[dtype][1](sizeOf(shape));
  let state = [...name].reduce((sum, letter) => sum * 31 + letter.charCodeAt(0), 7) % 2 ** 32;
  for (let offset = 0; offset < stored.length; offset++) {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    stored[offset] = storedExample(dtype, state / 2 ** 32);
  }
  return new Tensor({ shape, dtype, stored });
}
