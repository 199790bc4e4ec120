// Files that are more than a plain npy: raw, hex, strided or in blocks. The service unpacks them, so none is misread here.

import * as api from "./api.js";
import { control } from "./controls.js";
import { el } from "./dom.js";
import { Tensor } from "./tensor.js";

export const DUMP_FIELDS = {
  encoding: { enum: ["npy", "raw", "hex"], default: "npy", description: "Hex is the text of $writememh." },
  file_layout: { description: "The order of the axes in the file, such as HWCN or NHCWB16." },
  word_bytes: { type: "integer", description: "The size of a hex word. Left out, one element." },
  byte_order: { enum: ["little", "big"], default: "little", description: "Of a raw buffer or a hex word." },
};
const HOLES = ["strides_in_bytes", "offset_in_bytes", "padding"];
const ENCODINGS = { bin: "raw", raw: "raw", hex: "hex", mem: "hex" };

const isBytes = (spec) => /^(raw|hex)$/i.test(spec.encoding);
export const isArranged = (spec) => ["file_layout", ...HOLES].some((name) => spec[name]);
export const isDump = (spec) => isBytes(spec) || isArranged(spec);

/** Changes the encoding in `spec` to the one that the file's name tells, if it does. */
export function noteEncoding(spec, file) {
  const suffix = file.name.split(".").at(-1).toLowerCase();
  if (Object.hasOwn(ENCODINGS, suffix) && !isBytes(spec)) spec.encoding = ENCODINGS[suffix];
  if (suffix === "npy") for (const name of ["encoding", "word_bytes", "byte_order"]) delete spec[name];
}

/** The values in the file that `tensor` was read from. */
export async function unpacked(tensor, spec, convention) {
  if (!isDump(spec) || !tensor.file) return tensor;
  // Inside an npz, bytes are a uint8 vector.
  const input = isBytes(spec) && !tensor.problem ? new Blob([tensor.stored]) : tensor.file;
  const call = { convention, backend: "reference", inputs: { input: spec } };
  return api.compute("v1/operators/copy/compute", { call, input }).then(
    ({ tensors }) => tensors.output,
    (error) => Tensor.unreadable(error.status?.violations[0]?.message.replace("inputs.input", "it") ?? error.message),
  );
}

/** Controls for how a file holds its tensor. `onChange` gets the changed spec. */
export function dumpForm(spec, onChange) {
  const entry = ([name, schema]) =>
    control(name, schema, spec[name], (value) => onChange((spec = { ...spec, [name]: value })));
  return el(
    "details",
    { open: isDump(spec) },
    el("summary", "Raw, hex or blocked dumps"),
    el("div.fields.dump", Object.entries(DUMP_FIELDS).map(entry)),
  );
}
