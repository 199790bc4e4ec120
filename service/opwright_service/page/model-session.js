// One stored model, with the files that were given for it: the state of its screen.

import * as api from "./api.js";
import { withEncodingOf } from "./dumps.js";
import { membersOf, readTensor } from "./files.js";
import { State } from "./state.js";
import { significantAxes } from "./tensor.js";

export class ModelSession extends State {
  /** By input. It is replaced, never changed, so that a result can tell whether it is still of these files. */
  files = {};
  /** How the dumps are judged. `outputs["*"]` describes their files. */
  call = {};
  /** `{file, choices, tensor}`. A file of one tensor does not say which it is, so `choices` lists what it may be. */
  dumps = null;
  /** The inner tensor that is shown. */
  opened = "";
  /** The stored model that this one is compared with. */
  other = "";

  get path() {
    return `v1/models/${encodeURIComponent(this.entry.name)}`;
  }

  get isReady() {
    return Object.keys(this.entry.inputs).every((name) => this.files[name]);
  }

  /** Every input's file, or an error that asks for them. */
  get inputs() {
    if (!this.isReady) throw new Error("Give a file for each input first.");
    return this.files;
  }

  compute(tensor) {
    return api.compute(`${this.path}/compute?${new URLSearchParams({ outputs: tensor })}`, this.inputs);
  }

  /** The service reads the file first, so that one that it refuses is never shown as loaded. */
  give(port, file) {
    return this.inTurn(async () => {
      const files = { ...this.files, [port]: file };
      await api.json("POST", `${this.path}/compute?top=1`, api.form(files)).catch(({ status }) => {
        const own = status?.violations.find(({ field }) => `${field}.`.startsWith(`inputs.${port}.`));
        if (own) throw new Error(`${file.name} was not loaded: ${own.message}`);
      });
      this.update(() => (this.files = files));
    });
  }

  set([key, ...rest], value, source) {
    const changed = (parent, [name, ...path]) => ({
      ...parent,
      [name]: path.length ? changed(parent?.[name], path) : value,
    });
    this.update(() => (this.call = changed(this.call, [key, ...rest])), source);
  }

  giveDumps(file) {
    return this.inTurn(async () => {
      const spec = await withEncodingOf(file, this.call.outputs?.["*"] ?? {});
      const choices = (await membersOf(file)) ? null : this.#tensorsLike(await readTensor(file));
      const plain = (name) => name.replace(/[\W_]+/g, "_").replace(/^_|_$/g, "");
      const named = choices?.find((name) => plain(name) === plain(file.name.replace(/\.\w+$/, "")));
      this.dumps = { file, choices, tensor: named ?? (choices?.length === 1 ? choices[0] : "") };
      this.set(["outputs", "*"], spec);
    });
  }

  /** All tensors, if the file does not tell its shape or none has it. Free axes may have any size. */
  #tensorsLike({ shape, problem }) {
    const tensors = this.entry.nodes.flatMap((node) => Object.entries(node.outputs));
    const isLike = ([, info]) => String(significantAxes(info.shape)) === String(significantAxes(shape));
    const alike = problem ? [] : tensors.filter(isLike);
    return (alike.length ? alike : tensors).map(([name]) => name);
  }

  /** The call that goes with the dumps. */
  get dumpsCall() {
    if (!this.dumps) throw new Error("Give your dumps first.");
    const { file, choices, tensor } = this.dumps;
    if (choices && !tensor) throw new Error(`Choose which tensor ${file.name} holds.`);
    return { ...this.call, outputs: { [tensor || "*"]: this.call.outputs?.["*"] ?? {} } };
  }
}
