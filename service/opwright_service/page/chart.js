// SQNR along a model's layers. Each layer is a button.

import { el, fill, svg } from "./dom.js";

const SERIES = { sqnr_db: "so far", own_sqnr_db: "the layer's own" };
// Layers that make no error would flatten all the others.
const CEILING = 80;
const STEP = 20;

const decibels = (value) => `${value.toFixed(1)} dB`;
export const describe = (layer) =>
  `${layer.name} (${layer.operator}): ${decibels(layer.sqnr_db)} so far, ${decibels(layer.own_sqnr_db)} its own; ` +
  `cosine ${layer.cosine.toFixed(4)}; ${(100 * layer.clipped).toFixed(1)}% clipped`;

export function sqnrChart(layers, onOpen) {
  const values = layers.flatMap((layer) => Object.keys(SERIES).map((key) => layer[key]));
  const low = Math.max(-CEILING, Math.min(0, Math.floor(Math.min(...values) / STEP) * STEP));
  const high = Math.max(STEP, Math.min(CEILING, Math.ceil(Math.max(...values) / STEP) * STEP));
  const depth = (value) => (100 * (high - Math.max(low, Math.min(high, value)))) / (high - low);
  const line = (key) =>
    svg("polyline", { class: key, points: layers.map((layer, at) => `${at + 0.5},${depth(layer[key])}`).join(" ") });
  const ticks = Array.from({ length: (high - low) / STEP + 1 }, (_, step) => low + step * STEP);
  const tick = (value) =>
    el("div.tick", { style: { top: `${depth(value)}%` } }, el("span", `${value === CEILING ? "≥ " : ""}${value} dB`));
  const readout = el("p.readout", { ariaLive: "polite" }, el("span.muted", "Choose a layer to see its values."));
  const column = (layer) => {
    const point = () => fill(readout, describe(layer));
    const onclick = ({ target }) => {
      for (const it of target.parentElement.children) it.ariaPressed = String(it === target);
      onOpen(layer);
    };
    return el("button", { type: "button", ariaLabel: layer.name, onclick, onfocus: point, onpointerenter: point });
  };
  const lines = svg("svg", { viewBox: `0 0 ${layers.length} 100`, preserveAspectRatio: "none" });
  lines.append(...Object.keys(SERIES).map(line));
  return el(
    "figure.stack",
    { ariaLabel: "SQNR along the layers" },
    el(
      "figcaption.row",
      Object.entries(SERIES).map(([key, name]) => el(`span.key.${key}`, `SQNR, ${name}`)),
    ),
    el("div.chart", ticks.map(tick), lines, el("div.hits", layers.map(column))),
    readout,
  );
}
