// On the Models screen: this model beside another, such as its quantised form.

import * as api from "./api.js";
import { describe, sqnrChart } from "./chart.js";
import { control } from "./controls.js";
import { sideBySide } from "./diagnosis.js";
import { card, el, notice, warnings } from "./dom.js";
import { readTensor } from "./files.js";
import { Result, derived } from "./state.js";

/** The other model's inputs may have other names, and be quantised where ours are floats. */
async function inputsFor(other, session) {
  const ours = Object.keys(session.entry.inputs);
  const converted = async ([port, { dtype, quantization }], index) => {
    const input = session.inputs[port] ?? session.inputs[ours[index]];
    if (!quantization || !(await readTensor(input)).dtype?.includes("float")) return [port, input];
    const call = { backend: "reference", outputs: { output: { dtype, quantization } } };
    return [port, (await api.compute("v1/operators/quantize/compute", { call, input })).file];
  };
  return Object.fromEntries(await Promise.all(Object.entries(other.inputs).map(converted)));
}

async function valuesAt(layer, session, other) {
  const query = new URLSearchParams({ outputs: layer.other_name });
  const path = `v1/models/${encodeURIComponent(other.name)}/compute?${query}`;
  const answers = [await session.compute(layer.name), await api.compute(path, await inputsFor(other, session))];
  const [ours, theirs] = answers.map(({ tensors }) => Object.values(tensors)[0].dequantized());
  return [el("p.mono", describe(layer)), await sideBySide(ours, theirs, false, [session.entry.name, other.name])];
}

async function compared(session, other, values) {
  const path = `${session.path}/compare/${encodeURIComponent(other.name)}`;
  const table = await api.json("POST", path, api.form(session.inputs));
  const [opening, ...advice] = table.summary.split("\n").filter((line) => !line.startsWith("warning: "));
  const open = (layer) =>
    values.show(`Computing ${layer.name}…`, () => valuesAt(layer, session, other), { reveal: true });
  return [
    table.verdict === "match" ? notice("good", "Match", opening) : notice("warn", "Different", opening),
    sqnrChart(table.layers, open),
    advice.length > 0 && el("pre", advice.join("\n")),
    warnings(table.warnings),
  ];
}

export function comparing(session, models) {
  const others = models.filter((model) => model.name !== session.entry.name);
  if (!others.length)
    return card("Compare", el("p.muted", "Store a second model, such as this one quantised, to compare the two."));
  const chosen = () => others.find((model) => model.name === session.other);
  const dependsOn = () => [session.files, session.other];
  const values = new Result(session, { dependsOn });
  const result = new Result(session, {
    dependsOn,
    placeholder: () => chosen() && "Drop an input to compare them on.",
    onEmpty: (place) =>
      chosen() && session.isReady && place.show("Comparing each layer…", () => compared(session, chosen(), values)),
  });
  const choose = (_, source) => session.update(() => (session.other = source.value));
  const choice = () => control("Compare with", { enum: others.map((model) => model.name) }, session.other, choose);
  return [card("Compare", derived(session, choice), result.element), values.element];
}
