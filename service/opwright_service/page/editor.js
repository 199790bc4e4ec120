// The form for a call, built from the operator's schema and validated as it is edited.

import { remember } from "./address.js";
import { control } from "./controls.js";
import { button, card, dropZone, el, failure, field, fill, notice, warnings } from "./dom.js";
import { DUMP_FIELDS, isDump } from "./dumps.js";
import { DTYPES } from "./npy.js";
import { summary } from "./tensor.js";

const PAUSE = 150;
const ALWAYS_SHOWN = 6;
const USUAL = ["strides", "padding", "dilations", "exclude_padding", "groups"];
const CALL_FIELDS = {
  convention: { enum: ["acl", "onnx", "pytorch", "tflite"], default: "acl", description: "Whose defaults apply." },
  backend: { enum: ["auto", "cpu", "opencl", "reference"], default: "auto", description: "Who computes." },
};
const INFO_FIELDS = {
  shape: { type: "array", description: "Outermost axis first." },
  dtype: { enum: Object.keys(DTYPES) },
  layout: { enum: ["NCHW", "NHWC", "NCDHW", "NDHWC"] },
};
const QUANTIZATION = {
  description: "The scale and zero point of a quantised tensor.",
  default: { scale: 1, zero_point: 0 },
};

function assign(target, name, value) {
  if (value === undefined) delete target[name];
  else target[name] = value;
}

export class Editor {
  element = el("div.stack");
  verdict = el("div.stack", { role: "status", ariaLabel: "Verdict" });
  onChange = () => {};
  /** As the latest verdict inferred them. */
  outputs = {};
  #edits = 0;
  #unfolded = new Set();

  constructor(session) {
    this.session = session;
    this.#build();
    this.#validate();
  }

  /** After the call was changed from outside the form. */
  refresh() {
    this.#build();
    this.#changed();
  }

  #build() {
    const { call } = this.session;
    this.fields = new Map();
    this.text = el("textarea", { rows: 8, spellcheck: false, value: JSON.stringify(call) });
    const whole = field("The whole call, with any outputs, encodings and tolerance", this.text);
    const apply = () => {
      try {
        this.session.setCall(JSON.parse(this.text.value));
        this.refresh();
      } catch (error) {
        whole.complain(error.message);
      }
    };
    const restart = () => {
      this.session.reset();
      this.refresh();
    };
    fill(
      this.element,
      this.#parameters(),
      el(
        "section.card.stack",
        el("div.row.spread", el("h2", "Inputs"), button("Take the example", restart, "quiet")),
        this.#inputs(),
      ),
      el(
        "section.card",
        this.#fold("Call as JSON", el("div.stack", whole, el("div.row", button("Use this call", apply)))),
      ),
    );
  }

  #fold(title, content) {
    const details = el("details", { open: this.#unfolded.has(title) }, el("summary", title), content);
    details.ontoggle = () => this.#unfolded[details.open ? "add" : "delete"](title);
    return details;
  }

  #control(path, name, schema, target, definitions) {
    const change = (value) => {
      assign(target(true), name, value);
      this.#changed();
    };
    const element = control(name, schema, target(false)?.[name], change, definitions);
    this.fields.set(path + name, element);
    return element;
  }

  #parameters() {
    const { call, entry } = this.session;
    const { properties = {}, required = [], $defs } = entry.params;
    const names = Object.keys(properties);
    const isUsual = (name) =>
      names.length <= ALWAYS_SHOWN || name in call.params || required.includes(name) || USUAL.includes(name);
    const parameter = (name) => this.#control("params.", name, properties[name], () => call.params, $defs);
    const general = Object.entries(CALL_FIELDS).map(([name, schema]) => this.#control("", name, schema, () => call));
    const others = names.filter((name) => !isUsual(name));
    return card(
      "Parameters",
      el("div.fields", names.filter(isUsual).map(parameter), general),
      others.length > 0 && this.#fold("More parameters", el("div.fields", others.map(parameter))),
    );
  }

  #inputs() {
    const ports = this.session.ports();
    const isShown = (port) => port.arity === "required" || port.name in this.session.call.inputs;
    const others = ports.filter((port) => !isShown(port)).map((port) => this.#port(port));
    return [
      ports.filter(isShown).map((port) => this.#port(port)),
      others.length > 0 && this.#fold("More inputs", el("div.stack", others)),
    ];
  }

  #port({ name, description, arity }) {
    const { session } = this;
    const { inputs } = session.call;
    const spec = (create) => (create ? (inputs[name] ??= {}) : inputs[name]);
    const info = ([key, schema]) => this.#control(`inputs.${name}.`, key, schema, spec);
    const wide = [
      /^u?int(8|16)$/.test(inputs[name]?.dtype) || inputs[name]?.quantization ? ["quantization", QUANTIZATION] : null,
      inputs[name]?.data === undefined ? null : ["data", { description: "The values themselves." }],
    ]
      .filter(Boolean)
      .map(info);
    for (const element of wide) element.classList.add("wide");
    const problem = el("p.problem");
    const complain = (text) => (problem.textContent = text);
    this.fields.set(`inputs.${name}`, Object.assign(problem, { complain }));
    const given = session.given.get(name);
    const take = (file) =>
      session.give(name, file).then(
        () => this.refresh(),
        (error) => complain(error.message),
      );
    const remove = () => {
      session.remove(name);
      this.refresh();
    };
    const isRemovable = given || (arity !== "required" && name in inputs);
    const isPacked = isDump(inputs[name] ?? {});
    const prompt = name in inputs ? "Example values, or drop an npy file." : "Drop an npy file, or choose one.";
    return el(
      "div.stack.port",
      { role: "group", ariaLabel: `Input ${name}` },
      el("div.row.spread", el("h3", { title: description }, name), isRemovable && button("Remove", remove, "quiet")),
      dropZone(`File for ${name}`, prompt, take, given?.file),
      given?.tensor.problem && !isPacked && el("p.muted", `No preview: ${given.tensor.problem}.`),
      el("div.fields.info", Object.entries(INFO_FIELDS).map(info), wide),
      (isPacked || given?.tensor.problem) && el("div.fields", Object.entries(DUMP_FIELDS).map(info)),
      problem,
    );
  }

  #changed() {
    this.text.value = JSON.stringify(this.session.call);
    remember({ call: this.text.value });
    this.onChange();
    const edit = ++this.#edits;
    setTimeout(() => edit === this.#edits && this.#validate(), PAUSE);
  }

  async #validate() {
    const edit = this.#edits;
    const show = await this.session.validate().then(
      (status) => () => this.#show(status),
      (error) => () => fill(this.verdict, failure(error)),
    );
    if (edit === this.#edits) show();
  }

  #show({ ok, description, violations, params, outputs, warnings: texts }) {
    const paths = [...this.fields.keys()].sort((one, other) => other.length - one.length);
    const placeOf = ({ field: at }) => paths.find((path) => `${at.replaceAll("[", ".")}.`.startsWith(`${path}.`));
    for (const [path, element] of this.fields) {
      const here = violations.filter((violation) => placeOf(violation) === path);
      element.complain([...new Set(here.map((violation) => violation.message))].join("\n"));
      if (here.length) element.closest("details")?.setAttribute("open", "");
      if (ok && path.startsWith("params.")) element.suggest(params[path.slice("params.".length)]);
    }
    this.outputs = outputs;
    const inferred = Object.entries(outputs).map(([name, info]) => `${name}: ${summary(info)}`);
    fill(
      this.verdict,
      ok ? notice("good", "Valid", el("code", inferred.join("; "))) : notice("bad", "Invalid", description),
      warnings(texts),
    );
  }
}
