// On the Models screen: the inputs, the best classes, and any tensor inside the model.

import * as api from "./api.js";
import { bar, button, card, download, dropZone, el, notice, warnings } from "./dom.js";
import { copying, curl, literal, python } from "./snippets.js";
import { Result, derived } from "./state.js";
import { summary } from "./tensor.js";
import { Viewer, sharePlane } from "./viewer.js";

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

/** A classifier's output has one long axis beside its batch. */
function isClassifier({ labels, outputs }) {
  const [first] = Object.values(outputs);
  return labels > 0 || first?.shape.slice(first.shape.length > 1).filter((size) => size > 1).length === 1;
}

async function ran(session, layers, isCurrent) {
  const { inputs } = session;
  const ask = (query) => api.json("POST", `${session.path}/compute?${query}`, api.form(inputs));
  const scores = isClassifier(session.entry) && (await ask(`top=${TOP}`).catch(() => null));
  const timed = await ask(`profile=true${scores ? "&top=1" : ""}`);
  if (isCurrent()) layers.showTimes(timed.profile);
  const pictures = Object.values(inputs).filter((file) => file.type.startsWith("image/"));
  const items = scores?.batch?.map((item, index) => [el("h3", `Item ${index}`), scoreList(item)]);
  return [
    pictures.map(preview),
    scores ? el("div.stack.items", items ?? scoreList(scores.top)) : notice("good", "Done", "Open any layer's output."),
    warnings(timed.warnings),
  ];
}

async function innerTensor(session, name) {
  const answer = await session.compute(name);
  const action = button("Save", () => download(`tensor.${answer.suffix}`, answer.file), "quiet");
  const viewer = new Viewer(name, Object.values(answer.tensors)[0], { action });
  sharePlane([viewer]);
  return viewer.element;
}

export function runCommands(session) {
  const { entry } = session;
  const asksScores = () => !session.opened && isClassifier(entry);
  return copying(session, {
    async curl() {
      const query = new URLSearchParams(
        asksScores() ? { top: TOP } : session.opened ? { outputs: session.opened } : {},
      );
      const suffix = session.opened || Object.keys(entry.outputs).length === 1 ? "npy" : "npz";
      return curl(`${session.path}/compute?${query}`, {
        files: session.inputs,
        output: !asksScores() && `tensor.${suffix}`,
      });
    },
    async Python() {
      const [name, selection] = [literal(entry.name), session.opened ? `, ${literal(session.opened)}` : ""];
      const verb = asksScores()
        ? `print(client.top(${name}, files, ${TOP}))`
        : `tensors = client.run(${name}, files${selection})`;
      return python(session.inputs, verb);
    },
  });
}

export function running(session, layers) {
  const { entry } = session;
  const result = new Result(session, {
    dependsOn: () => [session.files],
    onEmpty(place) {
      layers.showTimes([]);
      if (session.isReady) place.show("Running…", (isCurrent) => ran(session, layers, isCurrent));
    },
  });
  const inner = new Result(session, {
    dependsOn: () => [session.files, session.opened],
    placeholder: () =>
      session.opened ? `Drop an input to see ${session.opened}.` : "Choose a layer's output to look inside the model.",
    onEmpty(place) {
      const { opened, isReady } = session;
      const reveal = layers.element.contains(document.activeElement);
      layers.showOpened(opened);
      if (isReady && opened) place.show(`Computing ${opened}…`, () => innerTensor(session, opened), { reveal });
    },
  });
  const input = ([port, info]) => [
    el("p.muted.mono", `${port}: ${summary({ ...info, shape: entry.shapes?.[port] ?? info.shape })}`),
    dropZone(
      `File for ${port}`,
      "Drop a picture or a tensor file.",
      (file) => session.give(port, file),
      session.files[port],
    ),
  ];
  const zones = derived(session, () => Object.entries(entry.inputs).map(input));
  return el("div.stack", card("Run", zones, result.element), inner.element);
}
