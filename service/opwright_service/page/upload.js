// The form that stores a model.

import { addressOf } from "./address.js";
import * as api from "./api.js";
import { button, card, dropZone, el, failure, field, fill } from "./dom.js";
import { copying, curl, literal, pathOf, python } from "./snippets.js";

const nameFor = (file) =>
  file.name
    .replace(/\.[^.]*$/, "")
    .replace(/[^\w.-]+/g, "_")
    .replace(/^[^a-z\d]+/i, "");

export function uploadForm(taken) {
  const files = {};
  const name = el("input", { spellcheck: false });
  const options = el("input", { spellcheck: false, placeholder: '{"mean": 127.5, "std": 127.5}' });
  const progress = el("div.stack");
  const path = () => `v1/models/${encodeURIComponent(name.value.trim() || "model")}`;
  const stated = () => JSON.parse(options.value.trim() || "{}");

  async function upload() {
    const [bar, note] = [el("progress", { value: 0, ariaLabel: "Upload" }), el("p.muted.busy", "Uploading…")];
    const report = (fraction) => {
      bar.value = fraction;
      if (fraction >= 1) note.textContent = "Checking the model and compiling its kernels…";
    };
    if (taken.includes(name.value.trim()) && !confirm(`Replace the stored model ${name.value.trim()}?`)) return;
    fill(progress, bar, note);
    send.disabled = true;
    try {
      const entry = await api.json("PUT", path(), api.form({ options: stated(), ...files }), report);
      if (progress.isConnected) location.hash = addressOf("models", entry.name);
    } catch (error) {
      fill(progress, failure(error));
    }
    send.disabled = false;
  }

  const send = Object.assign(button("Upload", upload, "primary"), { disabled: true });
  const take = (file) => {
    if (!name.value || (files.file && name.value === nameFor(files.file))) name.value = nameFor(file);
    files.file = file;
    send.disabled = false;
  };
  const zone = dropZone("Model file", "Drop an ONNX or TFLite file, or a zip with a graph or npy weights.", take);
  zone.classList.add("tall");
  const names = () => ({ file: files.file?.name ?? "model.onnx", ...(files.labels && { labels: files.labels.name }) });
  const copy = copying({
    curl: () => curl(path(), { method: "PUT", documents: { options: stated() }, files: names() }),
    Python: () => {
      const labels = files.labels ? `, labels=${pathOf(names().labels)}` : "";
      return python(
        `client.put_model(${literal(name.value || "model")}, ${pathOf(names().file)}${labels}, **${literal(stated())})`,
      );
    },
  });
  return [
    card(
      "Upload a model",
      zone,
      dropZone(
        "Labels file",
        "Optional: drop a text file with one class name a line.",
        (file) => (files.labels = file),
      ),
      el("div.fields", field("Name", name), field("Options, as JSON", options)),
      el("div.row", send, copy.buttons),
      progress,
    ),
    copy.panel,
  ];
}
