// npy files, read and written.

import { DTYPES } from "./dtypes.js";

export const sizeOf = (shape) => shape.reduce((product, length) => product * length, 1);

function swapBytes(bytes, width) {
  for (let start = 0; start < bytes.length; start += width) {
    for (let low = start, high = start + width - 1; low < high; low++, high--) {
      const byte = bytes[low];
      bytes[low] = bytes[high];
      bytes[high] = byte;
    }
  }
}

export async function readNpy(file) {
  const lead = new DataView(await file.slice(0, 12).arrayBuffer());
  if (lead.byteLength < 12 || lead.getUint32(0) !== 0x934e554d) throw new Error("it is not an npy file");
  const [from, length] = lead.getUint8(6) === 1 ? [10, lead.getUint16(8, true)] : [12, lead.getUint32(8, true)];
  const header = await file.slice(from, from + length).text();
  const [, order, code] = /descr['"]\s*:\s*['"]([<>|=]?)(\w+)/.exec(header) ?? [];
  // NumPy saves most narrow types as bare bytes, so the call has to say which it is.
  const isUntyped = code === "V1";
  const dtype = isUntyped ? "uint8" : Object.keys(DTYPES).find((name) => DTYPES[name].code === code);
  const lengths = /shape['"]\s*:\s*\(([^)]*)\)/.exec(header);
  if (!dtype || !lengths) throw new Error("its header does not describe real numbers");
  const shape = (lengths[1].match(/\d+/g) ?? []).map(Number);
  const { Values } = DTYPES[dtype];
  const bytes = sizeOf(shape) * Values.BYTES_PER_ELEMENT;
  const buffer = await file.slice(from + length, from + length + bytes).arrayBuffer();
  if (buffer.byteLength < bytes) throw new Error(`it holds ${buffer.byteLength} of the ${bytes} bytes of its shape`);
  if (order === ">") swapBytes(new Uint8Array(buffer), Values.BYTES_PER_ELEMENT);
  return { shape, dtype, isUntyped, stored: new Values(buffer), fortran: /fortran_order['"]\s*:\s*True/.test(header) };
}

export function npyFile(name, { shape, dtype, stored }) {
  const lengths = shape.map((length) => `${length},`).join(" ");
  const text = `{'descr': '<${DTYPES[dtype].code}', 'fortran_order': False, 'shape': (${lengths})}`;
  const header = `${text.padEnd(Math.ceil((text.length + 11) / 64) * 64 - 11)}\n`;
  const version = Uint8Array.of(1, 0, header.length & 0xff, header.length >> 8);
  return new File([Uint8Array.of(0x93), "NUMPY", version, header, stored], name);
}
