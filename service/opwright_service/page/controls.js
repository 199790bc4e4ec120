// A control for a value, chosen by its JSON Schema. An empty one leaves the value out of the call.

import { el, field } from "./dom.js";

export const textOf = (value) =>
  value === undefined || value === null ? "" : typeof value === "string" ? value : JSON.stringify(value);

/** JSON, with tuples and bare lists such as `3, 3` or `3x3`. Anything else is a word, for the service to judge. */
export function valueOf(text) {
  if (!text.trim()) return undefined;
  if (/^\s*\d+((\s*[x×*]\s*|\s+)\d+)+\s*$/i.test(text)) return text.match(/\d+/g).map(Number);
  const bracketed = text
    .replaceAll("(", "[")
    .replaceAll(")", "]")
    .replace(/,\s*(?=]|$)/g, "");
  for (const candidate of [text, bracketed, `[${bracketed}]`]) {
    try {
      return JSON.parse(candidate);
    } catch {
      // The next reading may fit.
    }
  }
  return text.trim();
}

function armsOf(schema, definitions) {
  if (schema.$ref) return armsOf(definitions[schema.$ref.split("/").at(-1)], definitions);
  const arms = schema.anyOf ?? schema.oneOf;
  return arms ? arms.flatMap((arm) => armsOf(arm, definitions)) : schema.type === "null" ? [] : [schema];
}

/** `onChange` gets the value and the control. The field's `suggest(value)` shows what applies while it is empty. */
export function control(name, schema, value, onChange, definitions = {}) {
  const arms = armsOf(schema, definitions);
  const wordsOf = (arm) => (arm.type === "boolean" ? ["true", "false"] : (arm.enum ?? []).map(String));
  const words = arms.flatMap(wordsOf);
  const isChoice = arms.length > 0 && arms.every((arm) => wordsOf(arm).length);
  const options = (texts) => texts.map((text) => el("option", { value: text }, text));
  const input = isChoice
    ? el("select", options([...new Set(["", ...words, textOf(value)])]))
    : el("input", { spellcheck: false, autocomplete: "off", autocapitalize: "off" });
  input.value = textOf(value);
  input.classList.toggle("unset", !input.value);
  input.oninput = () => {
    input.classList.toggle("unset", !input.value);
    const given = valueOf(input.value);
    const onlyLists = arms.length > 0 && arms.every((arm) => arm.type === "array");
    onChange(onlyLists && typeof given === "number" ? [given] : given, input);
  };
  const help = [schema, ...arms].map((it) => it.description).filter(Boolean);
  const element = field(name, input, [...new Set(help)].join("\n"));
  if (!isChoice && words.length) {
    element.append(el("datalist", { id: `${input.id}-words` }, options(words)));
    input.setAttribute("list", `${input.id}-words`);
  }
  element.suggest = (applied) => {
    if (isChoice) input.options[0].text = textOf(applied) ? `(${textOf(applied)})` : "";
    else input.placeholder = textOf(applied);
  };
  element.suggest(schema.default);
  return element;
}
