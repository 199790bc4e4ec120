// The Explain screen: why somebody else's output differs from ours.

import * as api from "./api.js";
import { callScreen } from "./catalogue.js";
import { diagnosisView, dumpIn, sideBySide } from "./diagnosis.js";
import { button, dropZone, el, warnings } from "./dom.js";
import { unpacked } from "./dumps.js";
import { copying, curl, literal, python } from "./snippets.js";
import { Result, derived } from "./state.js";

async function request(session) {
  const { parts, examples } = await session.snapshot();
  const { call, ...files } = parts;
  if (!session.actual) throw new Error("Give the actual output first.");
  return { call, files, examples, actual: session.actual };
}

async function explained(session, apply) {
  const { call, files, examples, actual } = await request(session);
  const diagnosis = await api.json("POST", `${session.path}/explain`, api.form({ call, ...files, actual }));
  const { tensors } = await api.compute(`${session.path}/compute`, { call, ...files });
  const { comparisons = [] } = diagnosis;
  const comparison = comparisons.find((it) => it.differing) ?? comparisons[0];
  const name = comparison?.output ?? Object.keys(tensors)[0];
  const expected = await unpacked(tensors[name], tensors[name].info, call.convention);
  const dump = await dumpIn(actual, name, Object.keys(tensors).indexOf(name), call.outputs?.[name] ?? {}, expected);
  const viewers = await sideBySide(expected, dump, diagnosis.verdict === "match");
  const [headline, ...rest] = diagnosisView(diagnosis, viewers, (it) => button("Apply to the call", () => apply(it)));
  const caution = `No file was given for ${examples.join(" and ")}, so your output was judged on the example's values.`;
  return [headline, examples.length > 0 && warnings([caution]), rest];
}

function workOn(session, verdict) {
  const advice = ["A whole model's dumps go on its page under ", el("a", { href: "#/models" }, "Models"), "."];
  const placeholder = () =>
    session.actual
      ? "Press Explain for a verdict on this call and these files."
      : ["Describe the call, then drop what your own code gave for it. ", advice];
  const result = new Result(session, { placeholder });
  result.element.classList.add("diagnosis");
  const apply = (call) => {
    session.adopt(call);
    explain();
  };
  const explain = () =>
    result.show("Comparing, and searching for a cause…", () => explained(session, apply), { reveal: true });
  const copy = copying(session, {
    async curl() {
      const { call, files, actual } = await request(session);
      return curl(`${session.path}/explain`, { documents: { call }, files: { ...files, actual } });
    },
    async Python() {
      const { call, files, actual } = await request(session);
      const name = literal(session.entry.name);
      return python({ ...files, actual }, `call = ${literal(call)}`, `print(client.explain(${name}, call, **files))`);
    },
  });
  const take = (file) => session.giveActual(file).then(() => void explain());
  const controls = derived(session, () => [
    dropZone("Actual output", "Drop the actual output here, or choose a file.", take, session.actual),
    el("div.row", Object.assign(button("Explain", explain, "primary"), { disabled: !session.actual }), copy.buttons),
  ]);
  return [controls, copy.panel, verdict, result.element];
}

export const explainScreen = (address) => callScreen("explain", address, workOn);
