// The Explain screen: why somebody else's output differs from ours.

import * as api from "./api.js";
import { callScreen } from "./catalogue.js";
import { diagnosisView, dumpIn, sideBySide } from "./diagnosis.js";
import { button, dropZone, el, empty, fill, stage } from "./dom.js";
import { dumpForm, noteEncoding, unpacked } from "./dumps.js";
import { copying, curl, literal, pathOf, pathsOf, python } from "./snippets.js";

async function explained(session, apply) {
  const { parts } = await session.snapshot();
  const { actual } = session;
  const { outputs, convention } = parts.call;
  const diagnosis = await api.json("POST", `${session.path}/explain`, api.form({ ...parts, actual }));
  const { tensors } = await api.compute(`${session.path}/compute`, parts);
  const { comparisons = [] } = diagnosis;
  const comparison = comparisons.find((it) => it.differing) ?? comparisons[0];
  const name = comparison?.output ?? Object.keys(tensors)[0];
  const expected = await unpacked(tensors[name], tensors[name].info, convention);
  const dump = await dumpIn(actual, name, Object.keys(tensors).indexOf(name), outputs?.[name] ?? {}, expected);
  const viewers = await sideBySide(expected, dump);
  return diagnosisView(diagnosis, viewers, (call) => button("Apply to the call", () => apply(call)));
}

function workOn(editor) {
  const { session } = editor;
  const advice = ["A whole model's dumps go on its page under ", el("a", { href: "#/models" }, "Models"), "."];
  const results = el(
    "div.stack.diagnosis",
    empty(["Describe the call, then drop what your own code gave for it. ", advice]),
  );
  const fields = el("div");
  const [{ name: port, arity }] = session.entry.outputs;
  const output = arity === "variadic" ? `${port}_0` : port;
  const spec = () => session.call.outputs?.[output] ?? {};
  const describe = (changed) => {
    if (JSON.stringify(changed) === JSON.stringify(spec())) return;
    session.call.outputs = { ...session.call.outputs, [output]: changed };
    editor.refresh();
  };
  // The form follows the call, but must stay as it is under the user's hands.
  const followCall = () => fields.contains(document.activeElement) || fill(fields, dumpForm(spec(), describe));
  const show = stage(results);
  const apply = (call) => {
    session.adopt(call);
    editor.refresh();
    explain();
  };
  const explain = () => show("Comparing, and searching for a cause…", () => explained(session, apply));
  const again = Object.assign(button("Explain", explain, "primary"), { disabled: !session.actual });
  const take = (file) => {
    const noted = { ...spec() };
    noteEncoding(noted, (session.actual = file));
    describe(noted);
    fill(fields, dumpForm(noted, describe));
    again.disabled = false;
    explain();
  };
  const zone = dropZone("Actual output", "Drop the actual output here, or choose a file.", take, session.actual);
  zone.classList.add("tall");
  const actualName = () => session.actual?.name ?? "actual.npy";
  const copy = copying({
    curl: () =>
      curl(`${session.path}/explain`, {
        documents: { call: session.call },
        files: { ...session.fileNames(), actual: actualName() },
      }),
    Python: () =>
      python(
        `call = ${literal(session.call)}`,
        `inputs = ${pathsOf(session.fileNames())}`,
        `print(client.explain(${literal(session.entry.name)}, call, actual=${pathOf(actualName())}, **inputs))`,
      ),
  });
  editor.onChange = () => {
    results.classList.add("stale");
    copy.close();
    followCall();
  };
  followCall();
  return [zone, fields, el("div.row", again, copy.buttons), copy.panel, editor.verdict, results];
}

export const explainScreen = (address) => callScreen("explain", address, workOn);
