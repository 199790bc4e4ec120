// The Operator screen: compute a call, and look at what went in and what came out.

import * as api from "./api.js";
import { callScreen } from "./catalogue.js";
import { button, download, el, warnings } from "./dom.js";
import { isQuantizable, limitsOf } from "./dtypes.js";
import { unpacked } from "./dumps.js";
import { copying, curl, literal, python } from "./snippets.js";
import { Result } from "./state.js";
import { brief } from "./tensor.js";
import { Viewer, sharePlane } from "./viewer.js";
import { linkWindow } from "./windows.js";

const MOST_VIEWERS = 16;
const MOST_SATURATED = 0.05;

function shown(tensors, { convention }) {
  const entry = async ([name, tensor]) => [name, await unpacked(tensor, tensor.info, convention)];
  return Promise.all(Object.entries(tensors).slice(0, MOST_VIEWERS).map(entry));
}

/** Values at an end of the type's range, unless that end is a real 0, as after a ReLU. */
function saturation([name, { dtype, stored, info }]) {
  if (!isQuantizable(dtype) || !info.quantization) return [];
  const ends = limitsOf(dtype).filter((end) => end !== info.quantization.zero_point[0]);
  const share = stored.reduce((count, value) => count + ends.includes(value), 0) / stored.length;
  const remedy = `They have probably saturated: give ${name} a larger scale than ${brief(info.quantization.scale[0])}.`;
  return share > MOST_SATURATED
    ? `${Math.round(100 * share)}% of the values are at the limits of ${dtype}. ${remedy}`
    : [];
}

async function computed(session) {
  const { parts, tensors } = await session.snapshot();
  const [status, answer] = await Promise.all([session.validate(), api.compute(`${session.path}/compute`, parts)]);
  const results = await shown(answer.tensors, parts.call);
  const outputs = results.map(([name, tensor]) => new Viewer(name, tensor));
  const viewerOf = ([name, tensor]) => {
    const implied =
      name === "weights" ? status.params.weights_layout : status.params.strides && status.outputs.output?.layout;
    const layout = name === "weights" ? implied : (tensor.info.layout ?? implied);
    const action = parts[name]?.isMadeHere && button("Save", () => download(parts[name].name, parts[name]), "quiet");
    return [name, new Viewer(name, tensor, { layout, action })];
  };
  const inputs = Object.fromEntries((await shown(tensors, parts.call)).map(viewerOf));
  if (status.ok) linkWindow(session.entry.name, status.params, inputs, outputs[0]);
  sharePlane(outputs.slice(0, 1));
  const fileName = `output.${answer.suffix}`;
  const [first, ...others] = Object.values(inputs);
  return [
    el(
      "div.row.spread",
      el("p.muted", "Kernel ", el("code", answer.kernel), answer.milliseconds && `, ${answer.milliseconds} ms`),
      button(`Download ${fileName}`, () => download(fileName, answer.file)),
    ),
    warnings(results.flatMap(saturation)),
    el(
      "div.viewers",
      first?.element,
      outputs.map((viewer) => viewer.element),
    ),
    others.length > 0 &&
      el(
        "div.viewers",
        others.map((viewer) => viewer.element),
      ),
  ];
}

function workOn(session, verdict, form) {
  const result = new Result(session, { placeholder: () => "Compute to see the inputs and outputs as heat maps." });
  const compute = () =>
    result.show("Computing… A kernel's first call compiles it.", () => computed(session), { reveal: true });
  const copy = copying(session, {
    async curl() {
      const { call, ...files } = (await session.snapshot()).parts;
      const output = `output.${api.suffixFor((await session.validate()).outputs)}`;
      return curl(`${session.path}/compute`, { documents: { call }, files, output });
    },
    async Python() {
      const { call, ...files } = (await session.snapshot()).parts;
      return python(
        files,
        `call = ${literal(call)}`,
        `output = client.compute(${literal(session.entry.name)}, call, **files)`,
      );
    },
  });
  form.onkeydown = (event) => {
    if (event.key === "Enter" && event.target.matches("input:not([type])")) compute();
  };
  return [el("div.row", button("Compute", compute, "primary"), copy.buttons), verdict, copy.panel, result.element];
}

export const operatorScreen = (address) => callScreen("operator", address, workOn);
