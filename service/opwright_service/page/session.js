// One operator's call and files, which the Operator and Explain screens share.

import * as api from "./api.js";
import { isArranged, noteEncoding } from "./dumps.js";
import { npyFile } from "./npy.js";
import { exampleTensor, readTensor } from "./tensor.js";
import { isZip, unzip } from "./zip.js";

const isDocument = (value) => value?.constructor === Object;

export class Session {
  /** For each input that was given a file: `{file, tensor}`. */
  given = new Map();
  /** The file that Explain judges. */
  actual = null;

  constructor(entry) {
    this.entry = entry;
    this.path = `v1/operators/${entry.name}`;
    this.reset();
  }

  reset() {
    this.given.clear();
    this.setCall(structuredClone(this.entry.example));
  }

  setCall(call) {
    const { params = {}, inputs = {} } = call ?? {};
    if (![call, params, inputs].every(isDocument) || !Object.values(inputs).every(isDocument)) {
      throw new Error("A call, its params, its inputs and each input are JSON objects.");
    }
    this.call = { ...call, params, inputs };
    for (const name of this.given.keys()) if (!(name in inputs)) this.given.delete(name);
  }

  /** A cause's call may leave out what the files say. Example values still need it. */
  adopt(call) {
    const inputs = Object.entries(this.call.inputs).map(([name, { shape, dtype, data, ...rest }]) => [
      name,
      { shape, dtype, data, ...(call.inputs?.[name] ?? rest) },
    ]);
    this.setCall({ ...call, inputs: { ...call.inputs, ...Object.fromEntries(inputs) } });
  }

  /** Every input that has a place in the form. A variadic port always has one to spare. */
  ports() {
    return this.entry.inputs.flatMap((port) => {
      if (port.arity !== "variadic") return port;
      const used = Object.keys(this.call.inputs).filter((name) => name.startsWith(`${port.name}_`));
      const names = new Set([...used, `${port.name}_${used.length}`]);
      return [...names].map((name) => ({ ...port, name }));
    });
  }

  /** An npz whose arrays are named after inputs fills those; otherwise it must hold one array. */
  give(name, file) {
    const reading = this.#read(name, file);
    this.#reads = Promise.allSettled([this.#reads, reading]);
    return reading;
  }

  #reads = Promise.resolve();

  async #read(name, file) {
    if (!(await isZip(file))) return this.#attach(name, file);
    const members = (await unzip(file))
      .filter((member) => /^(?!__MACOSX).*\.npy$/i.test(member.name))
      .map((member) => new File([member.content], member.name.split("/").at(-1)));
    const portOf = (member) => this.ports().find((port) => port.name === member.name.slice(0, -4))?.name;
    if (members.length === 1) return this.#attach(name, members[0]);
    if (!members.some(portOf)) {
      throw new Error(`${file.name} holds ${members.length} arrays, and none is named after an input.`);
    }
    for (const member of members) if (portOf(member)) await this.#attach(portOf(member), member);
  }

  async #attach(name, file) {
    const tensor = await readTensor(file);
    const { data, ...spec } = this.call.inputs[name] ?? {};
    noteEncoding(spec, file);
    if (!tensor.problem && !isArranged(spec)) {
      if (spec.dtype !== tensor.dtype) delete spec.quantization;
      if (spec.layout?.length !== tensor.shape.length) delete spec.layout;
      Object.assign(spec, { shape: tensor.shape, dtype: tensor.dtype });
    }
    this.call.inputs[name] = spec;
    this.given.set(name, { file, tensor });
  }

  remove(name) {
    if (!this.given.delete(name) || !(name in this.entry.example.inputs)) delete this.call.inputs[name];
    else this.call.inputs[name] = structuredClone(this.entry.example.inputs[name]);
  }

  /** The names of the files that a request sends. Inputs that spell out their values need none. */
  fileNames() {
    const sent = Object.entries(this.call.inputs).filter(([, spec]) => spec.data === undefined);
    return Object.fromEntries(sent.map(([name]) => [name, this.given.get(name)?.file.name ?? `${name}.npy`]));
  }

  /** The parts of a request, and the tensors in them, once every file that was given has been read. */
  async snapshot() {
    await this.#reads;
    const call = JSON.parse(JSON.stringify(this.call));
    const [parts, tensors] = [{ call }, {}];
    for (const [name, spec] of Object.entries(call.inputs)) {
      tensors[name] = this.given.get(name)?.tensor ?? exampleTensor(name, spec);
      tensors[name].info = spec;
      if (spec.data === undefined) parts[name] = this.given.get(name)?.file ?? npyFile(`${name}.npy`, tensors[name]);
    }
    return { parts, tensors };
  }

  /** Always a Status, if the service gave one. */
  validate() {
    return api.json("POST", `${this.path}/validate`, JSON.stringify(this.call)).catch((error) => {
      if (!error.status) throw error;
      return error.status;
    });
  }
}
