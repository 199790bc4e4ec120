// On the Models screen: the first layer whose dump is wrong, and why.

import { addressOf, readAddress, remember } from "./address.js";
import * as api from "./api.js";
import { valueOf } from "./controls.js";
import { diagnosisView, dumpIn, sideBySide } from "./diagnosis.js";
import { button, card, dropZone, el, empty, fill, stage } from "./dom.js";
import { dumpForm, noteEncoding } from "./dumps.js";
import { copying, curl, literal, pathOf, pathsOf, python } from "./snippets.js";

/** `view` is the model's screen. Gives the `elements` to show, and `explain()`. */
export function checking(view) {
  const { name } = view.entry;
  const [results, fields] = [el("div.stack"), el("div")];
  const show = stage(results);
  const path = `v1/models/${name}/explain`;
  const stated = valueOf(readAddress().query.dumps ?? "");
  let spec = stated?.constructor === Object ? stated : {};
  let actual;
  const call = () => ({ outputs: { "*": spec } });

  async function viewers({ layer }) {
    const { tensors } = await view.compute(layer.tensor);
    const [expected] = Object.values(tensors);
    return sideBySide(expected, await dumpIn(actual, layer.dump, -1, spec, expected));
  }

  async function explained() {
    view.layers.showVerdicts([]);
    const diagnosis = await api.json("POST", path, api.form({ call: call(), ...view.files, actual }));
    const { layer, layers = [] } = diagnosis;
    view.layers.showVerdicts(layers);
    const link = (cause) =>
      el("a", { href: addressOf("operator", layer.operator, { call: JSON.stringify(cause) }) }, "Open this call");
    return diagnosisView(diagnosis, layer && (await viewers(diagnosis)), link);
  }

  function explain() {
    if (!actual) return;
    if (!view.isReady) return fill(results, empty("Drop the input that gave these dumps."));
    show("Comparing each layer, and searching for a cause…", explained).then(() =>
      results.scrollIntoView({ block: "nearest" }),
    );
  }

  const change = (changed) => {
    const text = JSON.stringify((spec = changed));
    remember({ dumps: text !== "{}" && text });
    results.classList.add("stale");
  };
  const again = Object.assign(button("Explain", explain, "primary"), { disabled: true });
  const take = (file) => {
    noteEncoding(spec, (actual = file));
    change(spec);
    fill(fields, dumpForm(spec, change));
    again.disabled = false;
    explain();
  };
  const actualName = () => actual?.name ?? "layers.npz";
  const copy = copying({
    curl: () => curl(path, { documents: { call: call() }, files: { ...view.fileNames(), actual: actualName() } }),
    Python: () =>
      python(
        `inputs = ${pathsOf(view.fileNames())}`,
        `print(client.explain_model(${literal(name)}, inputs, ${pathOf(actualName())}, ${literal(call())}))`,
      ),
  });
  fill(fields, dumpForm(spec, change));
  const zone = dropZone("Layer dumps", "Drop an npz with the outputs that your own code gave for any layers.", take);
  const form = card("Explain your dumps", zone, fields, el("div.row", again, copy.buttons));
  return { elements: [form, copy.panel, results], explain };
}
