// A Diagnosis, of an operator or of a model's layer, with expected, actual and their difference side by side.

import { card, el, notice, warnings } from "./dom.js";
import { unpacked } from "./dumps.js";
import { memberCalled, membersOf, readTensor } from "./files.js";
import { Tensor, brief, difference } from "./tensor.js";
import { Viewer, sharePlane } from "./viewer.js";

const VERDICTS = { match: ["good", "Match"], explained: ["warn", "Explained"], unexplained: ["bad", "Unexplained"] };
const CUT_SHORT = "The search ran out of time, so a cause may have been missed.";

const count = (number) => number.toLocaleString("en");

/** The verdict decides what is said. Where no value is to blame, the service's own first line says what is. */
function headline({ verdict, comparisons = [], layer, summary }) {
  const total = comparisons.reduce((sum, it) => sum + it.total, 0);
  if (verdict === "match") return `All ${count(total)} values are within the error bound.`;
  const wrong = comparisons.find((it) => it.differing || it.problem);
  if (!wrong) return summary.split("\n")[0].replace(/^\w+: /, "");
  const size = typeof wrong.worst_absolute === "number" ? `, by up to ${brief(wrong.worst_absolute)}` : "";
  const opening = layer ? `The first dump that is wrong is ${layer.tensor}: ` : "";
  return opening + (wrong.problem ?? `${count(wrong.differing)} of ${count(wrong.total)} values differ${size}.`);
}

/** For floats: how the error compares with what honest kernels give on these inputs. */
function noise({ comparisons = [] }) {
  const worst = comparisons.filter((it) => typeof it.ratio === "number").sort((a, b) => b.ratio - a.ratio)[0];
  if (!worst) return null;
  const [error, floor, ratio] = [worst.error, worst.noise_floor, worst.ratio].map((it) => Number(it).toPrecision(2));
  return el(
    "p.muted",
    `The relative RMS error is ${error}, which is ${Number(ratio)} times the noise floor of ${floor}.`,
  );
}

/** The dump called `name` in a user's file, or else the one at `place`. `spec` describes its buffer. */
export async function dumpIn(file, name, place, spec, expected) {
  const members = await membersOf(file);
  const read = members ? (memberCalled(members, name) ?? [...members.values()][place]) : () => readTensor(file);
  const { shape, dtype, info } = expected;
  const whole = { ...spec, shape, dtype, layout: info.layout ?? spec.layout };
  return read ? unpacked(await read(), whole) : Tensor.unreadable("it is missing");
}

/** Opens on the plane with the largest difference. If that is only noise, its colours are on the values' own scale. */
export async function sideBySide(expected, given, isNoise = false, names = ["expected", "actual"]) {
  const actual = given.withOuterAxesOf(expected);
  const isAlike = String(actual.shape) === String(expected.shape);
  actual.info = isAlike ? expected.info : {};
  const [ours, theirs] = [await expected.statistics(), await actual.statistics()];
  const range = { low: Math.min(ours.low, theirs.low), high: Math.max(ours.high, theirs.high) };
  const gaps = await difference(expected, actual);
  const viewers = [
    new Viewer(names[0], expected, { range }),
    new Viewer(names[1], actual, { range }),
    new Viewer("difference", gaps, { signed: true, range: isNoise ? range : undefined }),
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
  const row = ({ kinds, evidence, description, call }) =>
    el(
      "div.stack.cause",
      el("div.row", kinds.map(tag), evidence && tag(`${evidence} evidence`)),
      el("p", description),
      call && actionOf(call),
    );
  const { distinguishing_input: telling, dump_next: next } = diagnosis;
  const regions = findings.map((finding) => el("p", finding.description));
  return [
    notice(...VERDICTS[verdict], headline(diagnosis)),
    noise(diagnosis),
    next && notice("warn", "It may lie earlier", `Dump ${next} next.`),
    causes.length > 0 && card("Causes", causes.map(row), telling && el("p.muted", telling.description)),
    viewers,
    regions.length > 0 && card("Where the differences lie", regions),
    search?.cut_short && !causes.length && warnings([CUT_SHORT]),
    warnings(diagnosis.warnings),
    el("section.card", el("details", el("summary", "The whole diagnosis"), el("pre", diagnosis.summary))),
  ];
}
