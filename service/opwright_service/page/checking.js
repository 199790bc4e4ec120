// On the Models screen: the first layer whose dump is wrong, and why.

import { addressOf } from "./address.js";
import * as api from "./api.js";
import { control } from "./controls.js";
import { diagnosisView, dumpIn, sideBySide } from "./diagnosis.js";
import { button, card, dropZone, el } from "./dom.js";
import { JUDGING_FIELDS } from "./editor.js";
import { dumpFields, fieldsAt } from "./form.js";
import { copying, curl, literal, python } from "./snippets.js";
import { Result, derived } from "./state.js";

async function explained(session, layers, isCurrent) {
  const { inputs, dumpsCall: call, dumps } = session;
  const diagnosis = await api.json(
    "POST",
    `${session.path}/explain`,
    api.form({ call, ...inputs, actual: dumps.file }),
  );
  const { layer } = diagnosis;
  if (isCurrent()) layers.showVerdicts(diagnosis.layers ?? [], layer?.index);
  if (!layer) return diagnosisView(diagnosis);
  const [expected] = Object.values((await session.compute(layer.tensor)).tensors);
  const actual = await dumpIn(dumps.file, layer.dump, -1, Object.values(call.outputs)[0], expected);
  const link = (cause) =>
    layer.call_operator &&
    el("a", { href: addressOf("operator", layer.call_operator, { call: JSON.stringify(cause) }) }, "Open this call");
  return diagnosisView(diagnosis, await sideBySide(expected, actual), link);
}

function tensorChoice(session) {
  const { choices, tensor } = session.dumps;
  const choose = (_, source) => session.update(() => (session.dumps = { ...session.dumps, tensor: source.value }));
  return control("The tensor that the file holds", { enum: choices }, tensor, choose);
}

export function checking(session, layers) {
  const isReady = () => session.isReady && session.dumps && (!session.dumps.choices || session.dumps.tensor);
  const placeholder = () => {
    if (!session.dumps) return "";
    if (!session.isReady) return "Drop the input that gave these dumps.";
    return isReady() ? "Press Explain for a verdict on these files." : "Choose which tensor the file holds.";
  };
  const work = (isCurrent) => explained(session, layers, isCurrent);
  const explain = (place) => place.show("Comparing each layer, and searching for a cause…", work, { reveal: true });
  let call = session.call;
  const onEmpty = (place) => {
    layers.showVerdicts([]);
    // New files are judged at once, but a field that is being typed into is not.
    if (isReady() && (call === session.call || !document.activeElement.matches("input:not([type])"))) explain(place);
    call = session.call;
  };
  const dependsOn = () => [session.files, session.dumps, session.call];
  const result = new Result(session, { placeholder, dependsOn, onEmpty });
  const files = () => ({ ...session.inputs, actual: session.dumps?.file });
  const copy = copying(session, {
    curl: async () => curl(`${session.path}/explain`, { documents: { call: session.dumpsCall }, files: files() }),
    async Python() {
      const [name, call] = [session.entry.name, session.dumpsCall].map(literal);
      return python(
        files(),
        'actual = files.pop("actual")',
        `print(client.explain_model(${name}, files, actual, ${call}))`,
      );
    },
  });
  const prompt = "Drop what your own code gave: an npz or safetensors file of any layers, or one layer's file.";
  const form = derived(session, () => [
    dropZone("Layer dumps", prompt, (file) => session.giveDumps(file), session.dumps?.file),
    session.dumps?.choices && tensorChoice(session),
    el("div.fields", fieldsAt(session, [], JUDGING_FIELDS)),
    dumpFields(session, ["outputs", "*"], session.call.outputs?.["*"]),
    el(
      "div.row",
      Object.assign(
        button("Explain", () => explain(result), "primary"),
        { disabled: !isReady() },
      ),
      copy.buttons,
    ),
  ]);
  return [card("Explain your dumps", form), copy.panel, result.element];
}
