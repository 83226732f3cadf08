// From values to pixels, with round ticks.

function roundSteps(low, high, most, least = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = Math.max(
    least,
    [1, 2, 5, 10].map((m) => m * power).find((size) => (high - low) / size <= most),
  );
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function decades(low, high, most) {
  const first = Math.floor(Math.log10(low));
  const powers = Array.from(
    { length: Math.ceil(Math.log10(high)) - first + 1 },
    (_, i) => 10 ** (first + i),
  );
  const within = (ticks) => ticks.filter((tick) => tick >= low && tick <= high);
  const fine = within(powers.flatMap((power) => [power, 2 * power, 5 * power]));
  if (fine.length < 3) return roundSteps(low, high, most);
  if (fine.length <= most + 1) return fine;
  return within(powers).filter((_, i, all) => i % Math.ceil(all.length / most) === 0);
}

// `margin` is a share of the range that is left free at both ends.
export function scale([low, high], [from, to], { log = false, margin = 0, whole = false } = {}) {
  const [warp, unwarp] = log ? [Math.log10, (at) => 10 ** at] : [Number, Number];
  const flat = warp(high) - warp(low) <= 1e-12 * Math.abs(warp(high));
  const spare = flat
    ? whole
      ? 1
      : Math.abs(warp(low)) * 0.1 || 1
    : (warp(high) - warp(low)) * margin;
  const [start, end] = [warp(low) - spare, warp(high) + spare];
  return {
    place: (value) => from + ((warp(value) - start) / (end - start)) * (to - from),
    valueAt: (pixel) => unwarp(start + ((pixel - from) / (to - from)) * (end - start)),
    ticks: (most) =>
      log ? decades(unwarp(start), unwarp(end), most) : roundSteps(start, end, most, whole ? 1 : 0),
  };
}
