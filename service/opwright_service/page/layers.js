// The table of a model's layers, with their shapes, kernels, times and verdicts.

import { bar, button, el, fill } from "./dom.js";
import { summary } from "./tensor.js";

const COLUMNS = ["#", "Layer", "Output", "Time and kernel"];
const LONGEST_NAME = 48;

const duration = (seconds) =>
  seconds < 1e-3 ? `${(seconds * 1e6).toFixed(1)} µs` : `${(seconds * 1e3).toFixed(2)} ms`;

/** Lets a long name wrap between its words. */
const wrappable = (name) => name.split(/(?<=[_/+;])/).map((word) => [word, el("wbr")]);

export class Layers {
  #cells = new Map();
  #total = el("span.muted");

  /** `onOpen` gets the name of a tensor. */
  constructor({ nodes, shapes = {}, free_dimensions: free }, onOpen) {
    this.shapes = shapes;
    const titles = COLUMNS.map((title) => el("th", title));
    const rows = nodes.map((node) => this.#row(node, onOpen));
    const filter = el("input", {
      type: "search",
      ariaLabel: "Filter layers",
      placeholder: "Filter by name, operator or verdict",
    });
    filter.oninput = () => {
      const texts = rows.map((row, at) => `${row.textContent} ${nodes[at].name} ${Object.keys(nodes[at].outputs)}`);
      rows.forEach((row, at) => (row.hidden = !texts[at].toLowerCase().includes(filter.value.trim().toLowerCase())));
    };
    this.element = el(
      "section.card.stack.beside",
      el("div.row.spread", el("h2", "Layers"), this.#total),
      free.length > 0 && el("p.muted", "Inner shapes are shown at one size of each free axis."),
      filter,
      el("div.layers", el("table", el("thead", el("tr", titles)), el("tbody", rows))),
    );
  }

  #row({ index, name, operator, outputs, kernel }, onOpen) {
    const cells = { kernel: el("div.muted", wrappable(kernel)), time: el("div.time"), verdict: el("span.verdict") };
    this.#cells.set(index, cells);
    const opener = ([tensor, info]) =>
      Object.assign(
        button(
          summary({ ...info, shape: this.shapes[tensor] ?? info.shape, layout: "" }),
          () => onOpen(tensor),
          "quiet",
        ),
        { title: tensor },
      );
    // Exporters put what tells layers apart at the end of the name.
    const short = name.length > LONGEST_NAME ? `…${name.slice(1 - LONGEST_NAME)}` : name;
    return el(
      "tr",
      el("td.muted", index),
      el("td", el("div", { title: name }, wrappable(short)), el("span.muted", operator), cells.verdict),
      el("td", Object.entries(outputs).map(opener)),
      el("td", cells.time, cells.kernel),
    );
  }

  showOpened(tensor) {
    for (const it of this.element.querySelectorAll("button")) it.ariaPressed = String(it.title === tensor);
  }

  showTimes(profile) {
    for (const { time } of this.#cells.values()) fill(time);
    const longest = profile.reduce((most, row) => Math.max(most, row.seconds), 0);
    for (const { index, kernel, seconds } of profile) {
      const cells = this.#cells.get(index);
      fill(cells.kernel, wrappable(kernel));
      fill(cells.time, seconds > 0 && [el("span", duration(seconds)), el("div", bar(seconds / longest))]);
    }
    const total = profile.reduce((sum, row) => sum + row.seconds, 0);
    this.#total.textContent = profile.length ? `${duration(total)} in all` : "";
  }

  /** `reports` are a Diagnosis's layers. The list scrolls to the node with the index `firstWrong`. */
  showVerdicts(reports, firstWrong) {
    for (const { verdict } of this.#cells.values()) fill(verdict);
    for (const { index, verdict } of reports.filter((report) => report.verdict && this.#cells.has(report.index))) {
      this.#cells.get(index).verdict.append(verdict === "match" ? el("b.good", " match") : el("b.bad", " differs"));
    }
    const row = this.#cells.get(firstWrong)?.verdict.closest("tr");
    const list = this.element.querySelector(".layers");
    if (row) list.scrollBy(0, row.getBoundingClientRect().y - list.getBoundingClientRect().y - list.clientHeight / 3);
  }
}
