// The tensors of a safetensors file.

import { DTYPES } from "./dtypes.js";

const LENGTH_BYTES = 8;

async function headerLength(file) {
  const lead = new DataView(await file.slice(0, LENGTH_BYTES + 1).arrayBuffer());
  const opensDocument = lead.byteLength > LENGTH_BYTES && lead.getUint8(LENGTH_BYTES) === "{".charCodeAt(0);
  return opensDocument && lead.getUint32(4) === 0 ? lead.getUint32(0, true) : 0;
}

export const isSafetensors = async (file) => (await headerLength(file)) > 0;

/** Each tensor's name, and a function that reads it. */
export async function listSafetensors(file) {
  const start = LENGTH_BYTES + (await headerLength(file));
  if (start > file.size) throw new Error("it is cut short");
  const { __metadata__, ...header } = JSON.parse(await file.slice(LENGTH_BYTES, start).text());
  return Object.entries(header).map(([name, { dtype: code, shape, data_offsets: offsets }]) => {
    if (start + offsets[1] > file.size) throw new Error("it is cut short");
    const dtype = Object.keys(DTYPES).find((it) => DTYPES[it].safetensors === code);
    const read = async () => {
      if (!dtype) throw new Error(`the page cannot show ${code}`);
      const buffer = await file.slice(start + offsets[0], start + offsets[1]).arrayBuffer();
      return { shape, dtype, stored: new DTYPES[dtype].Values(buffer) };
    };
    return [name, read];
  });
}
