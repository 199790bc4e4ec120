// Files that are more than a plain npy: raw, hex, strided, packed or in blocks.
// The service unpacks them, so that none is misread here.

import * as api from "./api.js";
import { membersOf, readTensor } from "./files.js";
import { Tensor } from "./tensor.js";

export const DUMP_FIELDS = {
  encoding: { enum: ["npy", "raw", "hex"], default: "npy", description: "Hex is the text of $writememh." },
  file_layout: { description: "The order of the axes in the file, such as HWCN or NHCWB16." },
  word_bytes: { type: "integer", description: "The size of a hex word. Left out, one element." },
  byte_order: { enum: ["little", "big"], default: "little", description: "Of a raw buffer or a hex word." },
  packing: { description: 'How 4- and 2-bit values lie in words, such as {"axis": -1, "order": "low_first"}.' },
};
const ARRANGEMENTS = ["file_layout", "strides_in_bytes", "offset_in_bytes", "padding", "packing"];
const ENCODINGS = { bin: "raw", raw: "raw", hex: "hex", mem: "hex" };

const isBytes = (spec) => /^(raw|hex)$/i.test(spec.encoding);
export const isArranged = (spec) => ARRANGEMENTS.some((name) => spec[name]);
export const isDump = (spec) => isBytes(spec) || isArranged(spec);

/** `spec` with the encoding that this file has. Throws if the file is damaged, or of no known kind. */
export async function withEncodingOf(file, spec) {
  const refused = (why) => new Error(`${file.name} was not loaded: ${why}.`);
  const suffix = file.name.split(".").at(-1).toLowerCase();
  const members = await membersOf(file).catch((error) => Promise.reject(refused(error.message)));
  if (members?.size === 0) throw refused("it holds no tensor");
  const problem = members ? undefined : (await readTensor(file)).problem;
  const { encoding, word_bytes, byte_order, ...rest } = spec;
  // An archive may hold raw or hex dumps.
  if (members) return spec;
  if (!problem) return rest;
  if (Object.hasOwn(ENCODINGS, suffix)) return { ...spec, encoding: ENCODINGS[suffix] };
  if (/^(npy|npz|safetensors)$/.test(suffix)) throw refused(problem);
  if (!isBytes(spec))
    throw refused("it is no npy, npz or safetensors file. For a raw or hex dump, choose its encoding first");
  return spec;
}

/** The values in the file that `tensor` was read from. */
export async function unpacked(tensor, spec, convention) {
  if (!isDump(spec) || !tensor.file) return tensor.as(spec.dtype);
  // Inside an npz, bytes are a uint8 vector.
  const input = isBytes(spec) && !tensor.problem ? new Blob([tensor.stored]) : tensor.file;
  const call = { convention, backend: "reference", inputs: { input: spec } };
  return api.compute("v1/operators/copy/compute", { call, input }).then(
    ({ tensors }) => tensors.output,
    (error) => Tensor.unreadable(error.status?.violations[0]?.message.replace("inputs.input", "it") ?? error.message),
  );
}
