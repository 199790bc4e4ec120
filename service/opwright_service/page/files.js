// The tensors in a file of any kind that the page can read.

import { readNpy } from "./npy.js";
import { isSafetensors, listSafetensors } from "./safetensors.js";
import { Tensor } from "./tensor.js";
import { isZip, unzip } from "./zip.js";

const TENSOR_FILE = /^(?!__MACOSX).*\.(npy|bin|raw|hex|mem)$/i;

const tensorFrom = (reading) =>
  reading.then(
    (parts) => new Tensor(parts),
    (error) => Tensor.unreadable(error.message),
  );

export const readTensor = async (file) => Object.assign(await tensorFrom(readNpy(file)), { file });

/** For an npz or a safetensors file, a function that reads each tensor, by name. For any other file, null. */
export async function membersOf(file) {
  if (await isSafetensors(file)) {
    return new Map((await listSafetensors(file)).map(([name, read]) => [name, () => tensorFrom(read())]));
  }
  if (!(await isZip(file))) return null;
  const reader = (member) => async () => {
    const tensor = await readTensor(await member.content());
    return member.comment.startsWith("{") ? Object.assign(tensor, { info: JSON.parse(member.comment) }) : tensor;
  };
  const members = (await unzip(file)).filter((member) => TENSOR_FILE.test(member.name));
  return new Map(members.map((member) => [member.name.slice(0, -4), reader(member)]));
}

/** The member of this name, with or without an enclosing folder. */
export function memberCalled(members, name) {
  return members.get(name) ?? [...members].find(([it]) => `/${it}`.endsWith(`/${name.replace(/^\//, "")}`))?.[1];
}

/** The tensors of an archive by name, or the one of any other file under `name`. */
export async function readTensors(file, name = "output") {
  const members = (await membersOf(file)) ?? new Map([[name, () => readTensor(file)]]);
  return Object.fromEntries(await Promise.all([...members].map(async ([it, read]) => [it, await read()])));
}
