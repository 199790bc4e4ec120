// From values to colours. No ramp holds a colour of the non-finite values.

export const NON_FINITE = {
  nan: { name: "NaN", colour: [255, 0, 255] },
  above: { name: "+∞", colour: [255, 30, 0] },
  below: { name: "−∞", colour: [0, 255, 255] },
};

function ramp(...stops) {
  return Array.from({ length: 255 }, (_, step) => {
    const position = (step / 254) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(position)], stops[Math.ceil(position)]];
    return from.map((channel, index) => Math.round(channel + (to[index] - channel) * (position % 1)));
  });
}

const RISING = ramp([38, 24, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]);
const SIGNED = ramp([33, 90, 180], [135, 175, 222], [232, 234, 237], [240, 180, 100], [184, 92, 0]);

/** A signed palette is neutral at zero. */
export function palette({ low, high }, signed) {
  const reach = Math.max(-low, high);
  const [colours, from, span] = signed ? [SIGNED, -reach, 2 * reach] : [RISING, low, high - low];
  return (value) => {
    if (!Number.isFinite(value)) return NON_FINITE[value > 0 ? "above" : value < 0 ? "below" : "nan"].colour;
    return colours[Math.round(((value - from) / span) * 254)] ?? colours[127];
  };
}

export const css = (colour) => `rgb(${colour.join(" ")})`;
