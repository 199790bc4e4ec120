// Which cells of the input a pooling or a convolution reads for one cell of its output.

const WINDOWED = /^(pool|conv|depthwise_conv|conv_transpose)\dd$/;

const count = (length) => [...Array(length).keys()];

/** `params` are the resolved ones. Gives the indices along each axis of the input, without the padding. */
function windowOf(operator, params, weights, input, output, index) {
  const spatial = [..."DHW"].filter((letter) => input.letters.includes(letter));
  return [...input.letters].map((letter, axis) => {
    const at = index[output.letters.indexOf(letter)];
    const length = input.tensor.shape[axis];
    if (letter === "N") return [at];
    if (letter === "C") {
      if (!weights || params.depth_multiplier) return [Math.floor(at / (params.depth_multiplier ?? 1))];
      const groups = params.groups ?? 1;
      const group = Math.floor((at * groups) / output.tensor.shape[output.letters.indexOf("C")]);
      return count(length / groups).map((channel) => (group * length) / groups + channel);
    }
    const order = spatial.indexOf(letter);
    const taps = weights ? (weights.shape[params.weights_layout.indexOf(letter)] ?? 1) : params.window[order];
    const [stride, dilation, [before]] = [params.strides[order], params.dilations[order], params.padding[order]];
    const cellOf = operator.includes("transpose")
      ? (tap) => (at + before - (taps - 1 - tap) * dilation) / stride
      : (tap) => at * stride - before + tap * dilation;
    return count(taps)
      .map(cellOf)
      .filter((cell) => Number.isInteger(cell) && cell >= 0 && cell < length);
  });
}

export function linkWindow(operator, params, { input, weights }, output) {
  if (!WINDOWED.test(operator) || !input?.letters || !output?.letters) return;
  output.onPoint = (index) => {
    if (!index) return input.show(null);
    const cells = windowOf(operator, params, weights?.tensor, input, output, index);
    if (cells.some((along) => !along.length)) return input.mark(null, "This window holds only padding.");
    input.select(cells.map((along, axis) => (along.includes(input.index[axis]) ? input.index[axis] : along[0])));
    const spans = cells.map((along) => (along.length > 1 ? `${along[0]}…${along.at(-1)}` : along[0]));
    return input.mark(cells, `Window [${spans.join(", ")}]`);
  };
}
