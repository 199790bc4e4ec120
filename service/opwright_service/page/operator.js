// The Operator screen: compute a call, and look at what went in and what came out.

import { readAddress, remember } from "./address.js";
import * as api from "./api.js";
import { callScreen } from "./catalogue.js";
import { button, download, el, empty, stage } from "./dom.js";
import { unpacked } from "./dumps.js";
import { copying, curl, literal, pathsOf, python } from "./snippets.js";
import { Viewer } from "./viewer.js";
import { linkWindow } from "./windows.js";

const MOST_VIEWERS = 16;

/** Keeps the viewers' plane in the address, and the same in all of them. */
export function sharePlane(viewers) {
  const select = (index) => viewers.forEach((viewer) => viewer.select(index));
  select((readAddress().query.plane ?? "").split(",").map(Number));
  for (const viewer of viewers) {
    viewer.onSelect = (index) => {
      select(index);
      remember({ plane: String(index) });
    };
  }
}

function shown(tensors, { convention }) {
  const entry = async ([name, tensor]) => [name, await unpacked(tensor, tensor.info, convention)];
  return Promise.all(Object.entries(tensors).slice(0, MOST_VIEWERS).map(entry));
}

async function computed(session) {
  const { parts, tensors } = await session.snapshot();
  const [status, answer] = await Promise.all([session.validate(), api.compute(`${session.path}/compute`, parts)]);
  const outputs = (await shown(answer.tensors, parts.call)).map(([name, it]) => new Viewer(name, it));
  const viewerOf = ([name, tensor]) => {
    const implied =
      name === "weights" ? status.params.weights_layout : status.params.strides && status.outputs.output?.layout;
    const layout = name === "weights" ? implied : (tensor.info.layout ?? implied);
    const action = parts[name] && button("Save", () => download(parts[name].name, parts[name]), "quiet");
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

function workOn(editor) {
  const { session } = editor;
  const results = el("div.stack", empty("Compute to see the inputs and outputs as heat maps."));
  const show = stage(results);
  const compute = () => show("Computing… A kernel's first call compiles it.", () => computed(session));
  const copy = copying({
    curl: () =>
      curl(`${session.path}/compute`, {
        documents: { call: session.call },
        files: session.fileNames(),
        output: `output.${api.suffixFor(editor.outputs)}`,
      }),
    Python: () =>
      python(
        `call = ${literal(session.call)}`,
        `inputs = ${pathsOf(session.fileNames())}`,
        `output = client.compute(${literal(session.entry.name)}, call, **inputs)`,
      ),
  });
  editor.onChange = () => {
    results.classList.add("stale");
    copy.close();
  };
  editor.element.onkeydown = (event) => {
    if (event.key === "Enter" && event.target.matches("input:not([type])")) compute();
  };
  return [el("div.row", button("Compute", compute, "primary"), copy.buttons), editor.verdict, copy.panel, results];
}

export const operatorScreen = (address) => callScreen("operator", address, workOn);
