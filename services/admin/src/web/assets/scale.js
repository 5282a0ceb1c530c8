// The vertical axis of a chart: round figures, up to the first that is no lower than what the chart has to show.

const MAX_STEPS = 4;

/**
 * @param {number} highest
 * @param {"cpu" | "mem"} axis
 * @returns {number[]} The figures, from 0 to the top.
 */
export function ticks(highest, axis) {
  if (highest <= 0) return [0];
  const least = Math.max(highest / MAX_STEPS, 1);
  const step = axis === "mem" ? binaryStep(least) : decimalStep(least);
  const figures = [0];
  for (let figure = 0; figure < highest; figure += step) figures.push(figure + step);
  return figures;
}

/** @type {(least: number) => number} */
const binaryStep = (least) => 2 ** Math.ceil(Math.log2(least));

/** @type {(least: number) => number} */
function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  for (const factor of [1, 2, 5]) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}
