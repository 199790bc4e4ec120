// The Explain screen: why somebody else's output differs from ours.

import * as api from "./api.js";
import { callScreen } from "./catalogue.js";
import { button, card, dropZone, el, empty, notice, stage } from "./dom.js";
import { sharePlane } from "./operator.js";
import { copying, curl, literal, pathOf, pathsOf, python } from "./snippets.js";
import { Tensor, brief, difference, readTensors } from "./tensor.js";
import { Viewer } from "./viewer.js";

const VERDICTS = { match: ["good", "Match"], explained: ["warn", "Explained"], unexplained: ["bad", "Unexplained"] };

function headline({ problem, differing, total, worst_absolute: worst }) {
  if (problem) return problem;
  if (!differing) return `All ${total} values are within the error bound.`;
  return `${differing} of ${total} values differ${typeof worst === "number" ? `, by up to ${brief(worst)}` : ""}.`;
}

async function sideBySide(expected, actual, first) {
  const isAlike = String(actual.shape) === String(expected.shape);
  actual.info = isAlike ? expected.info : {};
  const [ours, theirs] = [await expected.statistics(), await actual.statistics()];
  const range = { low: Math.min(ours.low, theirs.low), high: Math.max(ours.high, theirs.high) };
  const viewers = [
    new Viewer("expected", expected, { range }),
    new Viewer("actual", actual, { range }),
    new Viewer("difference", await difference(expected, actual), { signed: true }),
  ];
  if (isAlike) {
    sharePlane(viewers);
    for (const viewer of viewers) {
      viewer.onPoint = (index) => viewers.forEach((other) => other.show(index));
      if (first?.index.length === expected.shape.length) viewer.select(first.index);
    }
  }
  return el(
    "div.viewers",
    viewers.map((viewer) => viewer.element),
  );
}

function causeRow(cause, apply) {
  return el(
    "div.stack.cause",
    el(
      "div.row",
      cause.kinds.map((kind) => el("span.tag", kind.replaceAll("_", " "))),
    ),
    el("p", cause.description),
    cause.call && button("Apply to the call", () => apply(cause.call)),
  );
}

async function explained(session, apply) {
  const { parts } = await session.snapshot();
  const { actual } = session;
  const diagnosis = await api.json("POST", `${session.path}/explain`, api.form({ ...parts, actual }));
  const { tensors } = await api.compute(`${session.path}/compute`, parts);
  const { verdict, causes = [], findings = [], comparisons = [] } = diagnosis;
  const comparison = comparisons.find((it) => it.differing) ?? comparisons[0];
  const name = comparison?.output ?? Object.keys(tensors)[0];
  const dumps = await readTensors(actual, name);
  const dump =
    dumps[name] ?? Object.values(dumps)[Object.keys(tensors).indexOf(name)] ?? Tensor.unreadable("it is missing");
  return [
    notice(...VERDICTS[verdict], comparison && headline(comparison)),
    causes.length > 0 &&
      card(
        "Causes",
        causes.map((cause) => causeRow(cause, apply)),
      ),
    await sideBySide(tensors[name], dump, comparison?.first),
    findings.length > 0 &&
      card(
        "Where the differences lie",
        findings.map((finding) => el("p", finding.description)),
      ),
    el("section.card", el("details", el("summary", "The whole diagnosis"), el("pre", diagnosis.summary))),
  ];
}

function workOn(editor) {
  const { session } = editor;
  const results = el("div.stack", empty("Describe the call, then drop the output that your own code gave for it."));
  const show = stage(results);
  const apply = (call) => {
    session.adopt(call);
    editor.refresh();
    explain();
  };
  const explain = () => show("Comparing, and searching for a cause…", () => explained(session, apply));
  const again = Object.assign(button("Explain", explain, "primary"), { disabled: !session.actual });
  const take = (file) => {
    session.actual = file;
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
  };
  return [zone, el("div.row", again, copy.buttons), copy.panel, results, editor.verdict];
}

export const explainScreen = (address) => callScreen("explain", address, workOn);
