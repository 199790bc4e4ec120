// A Diagnosis, of an operator or of a model's layer, with expected, actual and their difference side by side.

import { card, el, notice, warnings } from "./dom.js";
import { unpacked } from "./dumps.js";
import { sharePlane } from "./operator.js";
import { Tensor, brief, difference, readTensors } from "./tensor.js";
import { Viewer } from "./viewer.js";

const VERDICTS = { match: ["good", "Match"], explained: ["warn", "Explained"], unexplained: ["bad", "Unexplained"] };
const CUT_SHORT = "The search ran out of time, so a cause may have been missed.";

const count = (number) => number.toLocaleString("en");

function headline({ comparisons = [], layer }) {
  const wrong = comparisons.find((it) => it.differing);
  if (!wrong)
    return `All ${count(comparisons.reduce((sum, it) => sum + it.total, 0))} values are within the error bound.`;
  const { problem, differing, total, worst_absolute: worst } = wrong;
  const size = typeof worst === "number" ? `, by up to ${brief(worst)}` : "";
  const opening = layer ? `The first wrong layer is ${layer.tensor}: ` : "";
  return opening + (problem ?? `${count(differing)} of ${count(total)} values differ${size}.`);
}

/** The dump called `name` in a user's file, or else the one at `place`, taken out of the buffer that `spec` describes. */
export async function dumpIn(file, name, place, spec, expected) {
  const dumps = Object.entries(await readTensors(file, name));
  const [, dump] =
    dumps.find(([it]) => it === name) ?? dumps.find(([it]) => it.endsWith(`/${name}`)) ?? dumps[place] ?? [];
  const { shape, dtype, info } = expected;
  const whole = { ...spec, shape, dtype, layout: info.layout ?? spec.layout };
  return dump ? unpacked(dump, whole) : Tensor.unreadable("it is missing");
}

/** Opens on the plane with the largest difference. */
export async function sideBySide(expected, actual) {
  const isAlike = String(actual.shape) === String(expected.shape);
  actual.info = isAlike ? expected.info : {};
  const [ours, theirs] = [await expected.statistics(), await actual.statistics()];
  const range = { low: Math.min(ours.low, theirs.low), high: Math.max(ours.high, theirs.high) };
  const gaps = await difference(expected, actual);
  const viewers = [
    new Viewer("expected", expected, { range }),
    new Viewer("actual", actual, { range }),
    new Viewer("difference", gaps, { signed: true }),
  ];
  if (isAlike) {
    sharePlane(viewers);
    for (const viewer of viewers) {
      viewer.onPoint = (index) => viewers.forEach((other) => other.show(index));
      if (gaps.worst) viewer.select(gaps.worst);
    }
  }
  return el(
    "div.viewers",
    viewers.map((viewer) => viewer.element),
  );
}

/** `actionOf(call)` gives the control beside a cause that a call can say. */
export function diagnosisView(diagnosis, viewers, actionOf) {
  const { verdict, causes = [], findings = [], search } = diagnosis;
  const tag = (kind) => el("span.tag", kind.replaceAll("_", " "));
  const row = ({ kinds, description, call }) =>
    el("div.stack.cause", el("div.row", kinds.map(tag)), el("p", description), call && actionOf(call));
  const regions = findings.map((finding) => el("p", finding.description));
  return [
    notice(...VERDICTS[verdict], headline(diagnosis)),
    causes.length > 0 && card("Causes", causes.map(row)),
    viewers,
    regions.length > 0 && card("Where the differences lie", regions),
    search?.cut_short && !causes.length && warnings([CUT_SHORT]),
    warnings(diagnosis.warnings),
    el("section.card", el("details", el("summary", "The whole diagnosis"), el("pre", diagnosis.summary))),
  ];
}
