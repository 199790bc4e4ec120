// Fields for a session's call. Each shows one value, and knows the path at which a refusal would name it.

import { control } from "./controls.js";
import { el } from "./dom.js";
import { DUMP_FIELDS, isDump } from "./dumps.js";

const QUANTIZATION_FIELDS = {
  scale: { description: "What one step of a stored value stands for. A list gives one for each index of the axis." },
  zero_point: { default: 0, description: "The stored value that stands for 0." },
};
const unfolded = new Set();

/** It stays open or shut when the form is built again. */
export function fold(key, title, content, isOpen = false) {
  const details = el("details", { open: isOpen || unfolded.has(key) }, el("summary", title), content);
  details.ontoggle = () => unfolded[details.open ? "add" : "delete"](key);
  return details;
}

/** `state` has a `call` and `set(path, value, source)`. */
export function fieldsAt(state, path, schemas, definitions) {
  const parent = path.reduce((document, key) => document?.[key], state.call);
  return Object.entries(schemas).map(([name, schema]) => {
    const change = (value, source) => state.set([...path, name], value, source);
    const element = control(name, schema, parent?.[name], change, definitions);
    element.dataset.path = element.querySelector("input, select").name = [...path, name].join(".");
    return element;
  });
}

/** Fields for whatever else the document at `path` states, so that nothing takes effect unseen. */
export function otherFieldsAt(state, path, shown) {
  const stated = Object.entries(path.reduce((document, key) => document?.[key], state.call) ?? {});
  const others = stated.filter(([name, value]) => value !== undefined && !shown.includes(name));
  const fields = fieldsAt(state, path, Object.fromEntries(others.map(([name]) => [name, {}])));
  for (const element of fields) element.classList.add("wide");
  return fields;
}

export function quantizationFields(state, path) {
  const at = [...path, "quantization"];
  return [fieldsAt(state, at, QUANTIZATION_FIELDS), otherFieldsAt(state, at, Object.keys(QUANTIZATION_FIELDS))];
}

export function dumpFields(state, path, spec = {}) {
  const fields = el("div.fields.dump", fieldsAt(state, path, DUMP_FIELDS));
  return fold(path.join("."), "Raw, hex, packed or blocked dumps", fields, isDump(spec));
}
