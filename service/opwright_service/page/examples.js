// Values for an input that has no file.

import { DTYPES } from "./dtypes.js";
import { sizeOf } from "./npy.js";
import { Tensor } from "./tensor.js";

const LARGEST_EXAMPLE = 1 << 23;

/** Gives a function from a fraction to a stored value. */
function chooser(dtype) {
  const { table } = DTYPES[dtype];
  if (table) {
    const [low, high] = dtype.includes("float") ? [0.1, 1] : [0, 7];
    const width = dtype.includes("16") ? 16 : Number(/\d/.exec(dtype));
    const codes = [...table.keys()].filter((bits) => bits < 2 ** width && table[bits] >= low && table[bits] <= high);
    return (fraction) => codes[Math.floor(fraction * codes.length)];
  }
  if (dtype.startsWith("float")) return (fraction) => Math.round(100 + fraction * 900) / 1000;
  const [most, convert] = [dtype === "bool" ? 1 : 100, dtype.endsWith("64") ? BigInt : Number];
  return (fraction) => convert(Math.round(fraction * most));
}

/** The values that an input spells out, or else repeatable ones: from 0.1 to 1, or from 0 to 100 for integers. */
export function exampleTensor(name, { shape, dtype = "float32", data }) {
  if (data !== undefined) {
    const values = [data].flat(Infinity);
    const stored = Float64Array.from(values, Number);
    return Object.assign(new Tensor({ shape: shape ?? [values.length], dtype: "float64", stored }), { dtype });
  }
  if (!Array.isArray(shape) || !Object.hasOwn(DTYPES, dtype) || !(sizeOf(shape) <= LARGEST_EXAMPLE)) {
    throw new Error(
      `${name} needs a file: example values need a dtype, and a shape of up to ${LARGEST_EXAMPLE} elements.`,
    );
  }
  const [stored, choose] = [new DTYPES[dtype].Values(sizeOf(shape)), chooser(dtype)];
  let state = [...name].reduce((sum, letter) => sum * 31 + letter.charCodeAt(0), 7) % 2 ** 32;
  for (let offset = 0; offset < stored.length; offset++) {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    stored[offset] = choose(state / 2 ** 32);
  }
  return new Tensor({ shape, dtype, stored });
}
