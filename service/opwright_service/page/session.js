// One operator's call and files: the state that the Operator and Explain screens share.

import * as api from "./api.js";
import { holdsBitsOf } from "./dtypes.js";
import { isArranged, withEncodingOf } from "./dumps.js";
import { exampleTensor } from "./examples.js";
import { memberCalled, membersOf, readTensor } from "./files.js";
import { npyFile } from "./npy.js";
import { State } from "./state.js";

const isDocument = (value) => value?.constructor === Object;
const KEPT_BY_A_CAUSE = ["backend", "tolerance", "precision"];

function parseCall(text) {
  const call = JSON.parse(text);
  const { params = {}, inputs = {}, outputs = {} } = call ?? {};
  const parts = [call, params, inputs, outputs];
  if (!parts.every(isDocument) || ![inputs, outputs].flatMap(Object.values).every(isDocument)) {
    throw new Error("A call, its params, inputs and outputs, and each of those, are JSON objects.");
  }
  return { ...call, params, inputs };
}

export class Session extends State {
  /** For each input that was given a file: `{file, tensor}`. After a reload only `{name}` is left of it. */
  given = new Map();
  /** The inputs whose layout and scale are still the example's, and so say nothing of a user's file. */
  described = new Set();
  /** The file that Explain judges. */
  actual = null;
  /** While the JSON is being typed and is no call: `{text, problem}`. */
  draft = null;

  constructor(entry) {
    super();
    this.entry = entry;
    this.path = `v1/operators/${entry.name}`;
    this.reset();
  }

  reset() {
    this.update(() => {
      this.given.clear();
      [this.actual, this.draft, this.call] = [null, null, parseCall(JSON.stringify(this.entry.example))];
      this.described = new Set(Object.keys(this.call.inputs));
    });
  }

  /** What the address holds. Files cannot be there, so it has their names. */
  get query() {
    const names = Object.fromEntries([...this.given].map(([port, it]) => [port, it.file?.name ?? it.name]));
    const files = this.given.size > 0 && JSON.stringify(names);
    return { call: JSON.stringify(this.call), files, example: [...this.described].join() };
  }

  /** Files that were given stay, if the call has their inputs with the same shape and type. */
  restore({ call, files = "{}", example = "" }) {
    const [restored, names] = [parseCall(call), JSON.parse(files)];
    const form = (inputs, port) => JSON.stringify([inputs[port]?.shape, inputs[port]?.dtype]);
    const kept = [...this.given].filter(([port]) => form(restored.inputs, port) === form(this.call.inputs, port));
    this.update(() => {
      const lost = Object.entries(names).map(([port, name]) => [port, { name: String(name) }]);
      [this.given, this.described] = [new Map([...lost, ...kept]), new Set(example.split(",").filter(Boolean))];
      [this.call, this.draft] = [restored, null];
    });
  }

  /** `path` leads to a field of the call. What is left empty on the way to it goes too, but for an input. */
  set(path, value, source) {
    const assign = (parent, [key, ...rest]) => {
      const child = rest.length ? assign(isDocument(parent[key]) ? parent[key] : {}, rest) : value;
      const isNeeded = parent === this.call ? key !== "outputs" && rest.length : parent === this.call.inputs;
      if (child === undefined || (rest.length && !isNeeded && !Object.keys(child).length)) delete parent[key];
      else parent[key] = child;
      return parent;
    };
    this.update(() => {
      assign(this.call, path);
      if (path[0] === "inputs" && ["layout", "quantization"].includes(path[2])) this.described.delete(path[1]);
    }, source);
  }

  setText(text, source) {
    this.update(() => {
      try {
        this.#setCall(parseCall(text));
      } catch (error) {
        this.draft = { text, problem: error.message };
      }
    }, source);
  }

  #setCall(call) {
    const meaning = ({ layout, quantization } = {}) => JSON.stringify([layout, quantization]);
    for (const port of this.described) {
      if (meaning(call.inputs[port]) !== meaning(this.call.inputs[port])) this.described.delete(port);
    }
    [this.call, this.draft] = [call, null];
  }

  /** A cause's call says only what makes the result, and may leave out what the files say. */
  adopt(call) {
    const inputs = Object.entries(this.call.inputs).map(([name, { shape, dtype, data, ...rest }]) => [
      name,
      { shape, dtype, data, ...(call.inputs?.[name] ?? rest) },
    ]);
    const kept = Object.fromEntries(KEPT_BY_A_CAUSE.map((name) => [name, this.call[name]]));
    const adopted = { ...kept, ...call, inputs: { ...call.inputs, ...Object.fromEntries(inputs) } };
    this.setText(JSON.stringify(adopted));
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

  /** The output that the form describes, and that a file with one tensor stands for. */
  get output() {
    const [{ name, arity }] = this.entry.outputs;
    return arity === "variadic" ? `${name}_0` : name;
  }

  /** An archive fills the inputs that its tensors are named after. A file that is refused changes nothing. */
  give(port, file) {
    return this.inTurn(async () => {
      const spec = await withEncodingOf(file, this.call.inputs[port] ?? {});
      const members = await membersOf(file);
      const readers = members ? this.#readersIn(members, port, file) : [[port, () => readTensor(file)]];
      const read = await Promise.all(readers.map(async ([name, reader]) => [name, await reader()]));
      const [damaged, { problem } = {}] = (members && read.find(([, tensor]) => tensor.problem)) ?? [];
      if (problem) throw new Error(`${file.name} was not loaded: of its ${damaged}, ${problem}.`);
      this.update(() => {
        for (const [name, tensor] of read) {
          const { encoding, word_bytes, byte_order, ...asArray } = this.call.inputs[name] ?? {};
          this.#attach(name, file, tensor, members ? asArray : spec);
        }
      });
    });
  }

  #readersIn(members, port, file) {
    if (members.size === 1) return [[port, [...members.values()][0]]];
    const named = this.ports().map(({ name }) => [name, memberCalled(members, name)]);
    if (named.some(([, reader]) => reader)) return named.filter(([, reader]) => reader);
    throw new Error(`${file.name} was not loaded: none of its ${members.size} tensors is named after an input.`);
  }

  #attach(port, file, tensor, { data, ...spec }) {
    if (this.described.delete(port)) for (const name of ["layout", "quantization"]) delete spec[name];
    if (!tensor.problem && !isArranged(spec)) {
      const dtype = holdsBitsOf(tensor.dtype, spec.dtype) ? spec.dtype : tensor.isUntyped ? undefined : tensor.dtype;
      if (spec.dtype !== dtype) delete spec.quantization;
      Object.assign(spec, { shape: tensor.shape, dtype });
    }
    this.call.inputs[port] = spec;
    this.given.set(port, { file, tensor });
  }

  giveActual(file) {
    return this.inTurn(async () => {
      const spec = await withEncodingOf(file, this.call.outputs?.[this.output] ?? {});
      this.actual = file;
      this.set(["outputs", this.output], Object.keys(spec).length ? spec : undefined);
    });
  }

  remove(port) {
    this.update(() => {
      const example = this.given.delete(port) && this.entry.example.inputs[port];
      if (!example) return delete this.call.inputs[port];
      this.call.inputs[port] = structuredClone(example);
      return this.described.add(port);
    });
  }

  /** The parts of a request, the tensors in them, and the inputs that have example values. */
  async snapshot() {
    await this.settled;
    if (this.draft) throw new Error(`The call's JSON is not finished: ${this.draft.problem}`);
    const call = JSON.parse(JSON.stringify(this.call));
    const [parts, tensors, examples] = [{ call }, {}, []];
    for (const [port, spec] of Object.entries(call.inputs)) {
      const given = spec.data === undefined ? this.given.get(port) : undefined;
      if (given && !given.file) throw new Error(`A page cannot keep files. Give ${given.name} for ${port} again.`);
      tensors[port] = Object.assign(given?.tensor ?? exampleTensor(port, spec), { info: spec });
      if (spec.data !== undefined) continue;
      parts[port] = given?.file ?? Object.assign(npyFile(`${port}.npy`, tensors[port]), { isMadeHere: true });
      if (!given) examples.push(port);
    }
    return { parts, tensors, examples };
  }

  /** Always a Status, if the service gave one. */
  validate() {
    return api.json("POST", `${this.path}/validate`, JSON.stringify(this.call)).catch((error) => {
      if (!error.status) throw error;
      return error.status;
    });
  }
}
