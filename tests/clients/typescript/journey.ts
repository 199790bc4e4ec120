// Usage: node journey.js URL, in a folder with examples/. Writes pooled.npy and scores.npy, and prints what it read.
import { readFileSync, writeFileSync } from "node:fs";

import { computeModel, computePool2D, putModel, validatePool2D, type Pool2dCall } from "./client";
import { client } from "./client/client.gen";

const file = (path: string) => new Blob([readFileSync(path)]);
const save = async (path: string, blob: Blob) => writeFileSync(path, new Uint8Array(await blob.arrayBuffer()));

async function main() {
  client.setConfig({ baseUrl: process.argv[2], auth: process.env.OPWRIGHT_API_KEY });
  const image = file("examples/image.npy");
  const call: Pool2dCall = {
    backend: "reference",
    params: { kind: "max", window: 2, strides: [2, 2] },
    inputs: { input: { shape: [1, 3, 64, 64], dtype: "float32" } },
  };
  const status = await validatePool2D({ body: call, throwOnError: true });

  const pooled = await computePool2D({ body: { call, input: image }, throwOnError: true });
  await save("pooled.npy", pooled.data);

  const refused = await computePool2D({ body: { call, input: new Blob(["?"]) } });

  const path = { name: "typescript" };
  await putModel({
    path,
    body: { file: file("examples/graph.json"), options: { backend: "reference" } },
    throwOnError: true,
  });
  const scores = await computeModel({ path, body: { image }, throwOnError: true });
  await save("scores.npy", scores.data);

  const shape = status.data.outputs?.output.shape;
  console.log(JSON.stringify({ shape, code: refused.error?.code, rule: refused.error?.violations?.[0].rule }));
}

main();
