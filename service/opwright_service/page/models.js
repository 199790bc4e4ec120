// The Models screen: a stored model's layers, its best classes, and any tensor inside it.

import { addressOf, readAddress, remember } from "./address.js";
import * as api from "./api.js";
import { checking } from "./checking.js";
import { bar, button, byteCount, card, download, dropZone, el, empty, failure, fill, notice, stage } from "./dom.js";
import { Layers } from "./layers.js";
import { sharePlane } from "./operator.js";
import { copying, curl, literal, pathsOf, python } from "./snippets.js";
import { summary } from "./tensor.js";
import { uploadForm } from "./upload.js";
import { Viewer } from "./viewer.js";

const TOP = 5;

function scoreList(scores) {
  const full = Math.max(1, scores[0]?.score ?? 1);
  const row = ({ index, label, score }) =>
    el(
      "li",
      el("div.row.spread", el("span", label ?? `Class ${index}`), el("code", Number(score).toFixed(4))),
      bar(score / full),
    );
  return el("ol.scores", { ariaLabel: "Top classes" }, scores.map(row));
}

function preview(file) {
  const picture = el("img.picture", { src: URL.createObjectURL(file), alt: file.name });
  picture.onload = () => URL.revokeObjectURL(picture.src);
  picture.onerror = () => picture.remove();
  return picture;
}

class ModelView {
  files = {};
  results = el("div.stack");
  inner = el("div.stack");
  showResults = stage(this.results);
  showInner = stage(this.inner);

  constructor(entry) {
    this.entry = entry;
    this.path = `v1/models/${entry.name}/compute`;
    this.opened = readAddress().query.tensor;
    const reveal = () => this.inner.scrollIntoView({ block: "nearest" });
    this.layers = new Layers(entry.nodes, (tensor) => this.open(tensor).then(reveal));
    this.checking = checking(this);
  }

  fileNames() {
    return Object.fromEntries(Object.keys(this.entry.inputs).map((it) => [it, this.files[it]?.name ?? `${it}.npy`]));
  }

  compute(tensor) {
    return api.compute(`${this.path}?${new URLSearchParams({ outputs: tensor })}`, this.files);
  }

  get isReady() {
    return Object.keys(this.entry.inputs).every((name) => this.files[name]);
  }

  run() {
    if (!this.isReady) return;
    const ask = (query) => api.json("POST", `${this.path}?${query}`, api.form(this.files));
    this.showResults("Running…", async () => {
      // A model that is no classifier has no top classes. The first run also packs weights, so the second is timed.
      const scores = await ask(`top=${TOP}`).catch(() => null);
      this.layers.showTimes((await ask(`profile=true${scores ? "&top=1" : ""}`)).profile);
      const pictures = Object.values(this.files).filter((file) => file.type.startsWith("image/"));
      return [
        pictures.map(preview),
        scores ? scoreList(scores.top) : notice("good", "Done", "Open any layer's output."),
      ];
    });
    if (this.opened) this.open(this.opened);
    this.checking.explain();
  }

  async open(name) {
    this.opened = name;
    remember({ tensor: name });
    this.layers.showOpened(name);
    if (!this.isReady) return fill(this.inner, empty(`Drop an input to see ${name}.`));
    return this.showInner(`Computing ${name}…`, async () => {
      const answer = await this.compute(name);
      const action = button("Save", () => download(`tensor.${answer.suffix}`, answer.file), "quiet");
      const viewer = new Viewer(name, Object.values(answer.tensors)[0], { action });
      sharePlane([viewer]);
      return viewer.element;
    });
  }

  #copying() {
    const { name } = this.entry;
    const query = () => new URLSearchParams(this.opened ? { outputs: this.opened } : { top: TOP });
    const verb = () =>
      this.opened
        ? `tensors = client.run(${literal(name)}, inputs, ${literal(this.opened)})`
        : `print(client.top(${literal(name)}, inputs, ${TOP}))`;
    return copying({
      curl: () => curl(`${this.path}?${query()}`, { files: this.fileNames(), output: this.opened && "tensor.npy" }),
      Python: () => python(`inputs = ${pathsOf(this.fileNames())}`, verb()),
    });
  }

  async #delete() {
    if (!confirm(`Delete the model ${this.entry.name}?`)) return;
    await api.json("DELETE", `v1/models/${this.entry.name}`).then(
      () => (location.hash = addressOf("models")),
      (error) => fill(this.results, failure(error)),
    );
  }

  render() {
    const { name, format, inputs, nodes, labels, weight_bytes: bytes, read_only: isReadOnly } = this.entry;
    const input = ([port, info]) => {
      const take = (file) => {
        this.files[port] = file;
        this.run();
      };
      return [
        el("p.muted.mono", `${port}: ${summary(info)}`),
        dropZone(`File for ${port}`, "Drop a picture or an npy file.", take),
      ];
    };
    const facts = [
      format,
      `${nodes.length} layers`,
      `${byteCount(bytes)} of weights`,
      labels && `${labels} labels`,
      isReadOnly && "read-only",
    ];
    const copy = this.#copying();
    if (this.opened) this.open(this.opened);
    else fill(this.inner, empty("Choose a layer's output to look inside the model."));
    return [
      el(
        "div.row.spread.title",
        el(
          "div.row",
          el("h1", { tabIndex: -1 }, name),
          facts.filter(Boolean).map((fact) => el("span.tag", fact)),
        ),
        el("div.row", copy.buttons, !isReadOnly && button("Delete", () => this.#delete())),
      ),
      copy.panel,
      el(
        "div.columns",
        el("div.stack", card("Run", Object.entries(inputs).map(input), this.results), this.inner),
        this.layers.element,
      ),
      this.checking.elements,
    ];
  }
}

export async function modelsScreen({ name }) {
  const { models, damaged = {} } = await api.json("GET", "v1/models");
  const names = [...models.map((model) => model.name), ...Object.keys(damaged)];
  const link = (text, target) =>
    el("a", { href: addressOf("models", target), ariaCurrent: target === name ? "page" : null }, text);
  const stored = names.length ? names.map((it) => link(it, it)) : el("p.muted", "none yet");
  const listing = el("nav.listing", { ariaLabel: "Models" }, link("+ Upload a model", ""), el("h2", "Stored"), stored);
  const content = name
    ? await api.json("GET", `v1/models/${name}`).then((entry) => new ModelView(entry).render(), failure)
    : [el("h1", { tabIndex: -1 }, "Models"), uploadForm(names)];
  return [el("aside.stack", listing), el("main.stack", content)];
}
