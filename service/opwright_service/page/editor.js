// The form for a call, built from the operator's schema, and the same call as JSON.

import { button, card, dropZone, el, field } from "./dom.js";
import { DTYPES, isQuantizable } from "./dtypes.js";
import { DUMP_FIELDS } from "./dumps.js";
import { dumpFields, fieldsAt, fold, otherFieldsAt, quantizationFields } from "./form.js";
import { derived } from "./state.js";

const ALWAYS_SHOWN = 6;
const USUAL = ["strides", "padding", "dilations", "exclude_padding", "groups", "causal"];
const CALL_FIELDS = {
  convention: { enum: ["acl", "onnx", "pytorch", "tflite"], default: "acl", description: "Whose defaults apply." },
  backend: { enum: ["auto", "cpu", "opencl", "reference"], default: "auto", description: "Who computes." },
};
export const JUDGING_FIELDS = {
  precision: { enum: ["tf32", "bfloat16", "float16"], description: "The type to which products may round operands." },
  tolerance: { description: 'It replaces the derived error bound, as in {"abs": 1e-5, "rel": 1e-3}.' },
};
const INFO_FIELDS = {
  shape: { type: "array", description: "Outermost axis first." },
  dtype: { enum: Object.keys(DTYPES) },
  layout: { enum: ["NCHW", "NHWC", "NCDHW", "NDHWC"], description: "Left out, it is the convention's own." },
};
const TENSOR_FIELDS = ["quantization", ...Object.keys(DUMP_FIELDS)];

function parameters(session) {
  const { call, entry } = session;
  const { properties = {}, required = [], $defs } = entry.params;
  const names = Object.keys(properties);
  const isUsual = (name) =>
    names.length <= ALWAYS_SHOWN || name in call.params || required.includes(name) || USUAL.includes(name);
  const fields = (chosen) =>
    fieldsAt(session, ["params"], Object.fromEntries(chosen.map((name) => [name, properties[name]])), $defs);
  const others = names.filter((name) => !isUsual(name));
  const general = ["params", "inputs", "outputs", ...Object.keys({ ...CALL_FIELDS, ...JUDGING_FIELDS })];
  return card(
    "Parameters",
    el(
      "div.fields",
      fields(names.filter(isUsual)),
      otherFieldsAt(session, ["params"], names),
      fieldsAt(session, [], { ...CALL_FIELDS, ...JUDGING_FIELDS }),
      otherFieldsAt(session, [], general),
    ),
    others.length > 0 && fold("parameters", "More parameters", el("div.fields", fields(others))),
  );
}

function promptFor(session, name) {
  const [given, spec] = [session.given.get(name), session.call.inputs[name]];
  if (given && !given.file) return `Give ${given.name} again: a page cannot keep files.`;
  if (spec?.data !== undefined) return "The values in data, or drop a file.";
  return `${spec ? "Example values, or drop" : "Drop"} an npy, npz or safetensors file.`;
}

function input(session, { name, description, arity }) {
  const [path, spec, given] = [["inputs", name], session.call.inputs[name], session.given.get(name)];
  const isRemovable = given || (arity !== "required" && spec);
  const file = spec && spec.data === undefined ? given?.file : undefined;
  const zone = dropZone(`File for ${name}`, promptFor(session, name), (taken) => session.give(name, taken), file);
  zone.classList.toggle("lost", Boolean(given && !given.file));
  return el(
    "div.stack.port",
    { role: "group", ariaLabel: `Input ${name}` },
    el(
      "div.row.spread",
      el("h3", { title: description }, name),
      isRemovable && button("Remove", () => session.remove(name), "quiet"),
    ),
    zone,
    el("div.fields.info", fieldsAt(session, path, INFO_FIELDS)),
    el(
      "div.fields",
      (isQuantizable(spec?.dtype) || spec?.quantization) && quantizationFields(session, path),
      otherFieldsAt(session, path, [...Object.keys(INFO_FIELDS), ...TENSOR_FIELDS]),
    ),
    dumpFields(session, path, spec),
    problemAt(path),
  );
}

function problemAt(path) {
  const problem = el("p.problem");
  problem.dataset.path = path.join(".");
  return Object.assign(problem, { complain: (text) => (problem.textContent = text) });
}

function inputs(session) {
  const isShown = (port) => port.arity === "required" || port.name in session.call.inputs;
  const { true: shown = [], false: others } = Object.groupBy(session.ports(), isShown);
  const listed = (ports) => ports.map((port) => input(session, port));
  return el(
    "section.card.stack",
    el(
      "div.row.spread",
      el("h2", "Inputs"),
      button("Take the example", () => takeExample(session), "quiet"),
    ),
    listed(shown),
    others && fold("inputs", "More inputs", el("div.stack", listed(others))),
  );
}

function takeExample(session) {
  const hasFiles = session.given.size > 0 || session.actual;
  if (!hasFiles || confirm("Replace your call and files with the example?")) session.reset();
}

function output(session, name) {
  const { call, entry } = session;
  const [path, spec] = [["outputs", name], call.outputs?.[name]];
  const dtypes = [spec?.dtype ?? call.params.dtype ?? Object.values(call.inputs)[0]?.dtype];
  const isQuantized = spec?.quantization || dtypes.some(isQuantizable) || entry.name === "quantize";
  return el(
    "div.stack.port",
    { role: "group", ariaLabel: `Output ${name}` },
    el("h3", name),
    el(
      "div.fields",
      isQuantized && quantizationFields(session, path),
      fieldsAt(session, path, { dtype: INFO_FIELDS.dtype }),
      otherFieldsAt(session, path, ["dtype", ...TENSOR_FIELDS]),
    ),
    dumpFields(session, path, spec),
    problemAt(path),
  );
}

/** An edit takes effect as soon as it is a call. Until then the form is locked, so that it cannot erase the text. */
function asJson(session) {
  const text = el("textarea", { rows: 8, spellcheck: false });
  const whole = field("The whole call", text);
  const discard = button("Discard the unfinished edit", () => session.setText(JSON.stringify(session.call)));
  const refresh = (source) => {
    if (source !== text) text.value = session.draft?.text ?? JSON.stringify(session.call);
    whole.complain(session.draft?.problem ?? "");
    discard.hidden = !session.draft;
  };
  text.oninput = () => session.setText(text.value, text);
  session.subscribe(refresh);
  refresh();
  const content = el("div.stack", whole, el("div.row", discard));
  return el("section.card", fold("json", "Call as JSON", content, Boolean(session.draft)));
}

export function editor(session) {
  const form = el("fieldset.stack");
  const render = () => {
    form.disabled = Boolean(session.draft);
    const names = new Set([session.output, ...Object.keys(session.call.outputs ?? {})]);
    const outputs = [...names].map((name) => output(session, name));
    return [parameters(session), inputs(session), card("Output", outputs)];
  };
  return el("div.stack", derived(session, render, form), asJson(session));
}
