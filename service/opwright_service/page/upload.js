// The form that stores a model.

import { addressOf } from "./address.js";
import * as api from "./api.js";
import { button, card, dropZone, el, failure, field, fill } from "./dom.js";
import { copying, curl, literal, python } from "./snippets.js";
import { State, derived } from "./state.js";

const EMPTY = { files: {}, name: "", options: "" };
const state = Object.assign(new State(), EMPTY);

const nameFor = (file) =>
  file.name
    .replace(/\.[^.]*$/, "")
    .replace(/[^\w.-]+/g, "_")
    .replace(/^[^a-z\d]+/i, "");

function request() {
  const name = state.name.trim();
  if (!state.files.file) throw new Error("Give a model file first.");
  if (!name) throw new Error("Give the model a name.");
  try {
    return { name, path: `v1/models/${encodeURIComponent(name)}`, options: JSON.parse(state.options.trim() || "{}") };
  } catch (error) {
    throw new Error(`The options are not JSON: ${error.message}`);
  }
}

/** Asks the service just before, since the list beside the form may be old. */
async function mayStore(name) {
  const { models, damaged = {} } = await api.json("GET", "v1/models");
  const taken = [...models.map((model) => model.name), ...Object.keys(damaged)];
  return !taken.some((it) => it.toLowerCase() === name.toLowerCase()) || confirm(`Replace the stored model ${name}?`);
}

async function upload(progress, send) {
  const [bar, note] = [el("progress", { value: 0, ariaLabel: "Upload" }), el("p.muted.busy", "Uploading…")];
  const report = (fraction) => {
    bar.value = fraction;
    if (fraction >= 1) note.textContent = "Checking the model and compiling its kernels…";
  };
  send.disabled = true;
  try {
    const [{ name, path, options }, { files }] = [request(), state];
    if (!(await mayStore(name))) return;
    fill(progress, bar, note);
    const entry = await api.json("PUT", path, api.form({ options, ...files }), report);
    if (files === state.files) Object.assign(state, EMPTY);
    if (progress.isConnected) location.hash = addressOf("models", entry.name);
  } catch (error) {
    fill(progress, failure(error));
  } finally {
    send.disabled = false;
  }
}

function textField(label, key, placeholder = "") {
  const input = el("input", { spellcheck: false, name: key, value: state[key], placeholder });
  input.oninput = () => state.update(() => (state[key] = input.value), input);
  return field(label, input);
}

function take(part, file) {
  state.update(() => {
    const isNamedByHand = state.name && !(state.files.file && state.name === nameFor(state.files.file));
    if (part === "file" && !isNamedByHand) state.name = nameFor(file);
    state.files = { ...state.files, [part]: file };
  });
}

export function uploadForm() {
  state.detach();
  const progress = el("div.stack");
  const send = button("Upload", () => upload(progress, send), "primary");
  state.subscribe(() => send.disabled || fill(progress));
  const copy = copying(state, {
    async curl() {
      const { path, options } = request();
      return curl(path, { method: "PUT", documents: { options }, files: state.files });
    },
    async Python() {
      const { name, options } = request();
      return python(
        state.files,
        `client.put_model(${literal(name)}, files.pop("file"), **files, **${literal(options)})`,
      );
    },
  });
  const zone = (label, part, prompt) => dropZone(label, prompt, async (file) => take(part, file), state.files[part]);
  const form = derived(state, () => [
    zone("Model file", "file", "Drop an ONNX or TFLite file, or a zip with a graph or npy weights."),
    zone("Labels file", "labels", "Optional: drop a text file with one class name a line."),
    el(
      "div.fields",
      textField("Name", "name"),
      textField("Options, as JSON", "options", '{"mean": 127.5, "std": 127.5}'),
    ),
  ]);
  return [card("Upload a model", form, el("div.row", send, copy.buttons), progress), copy.panel];
}
