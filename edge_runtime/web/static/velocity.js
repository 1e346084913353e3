// The velocity of a plotted series, and its inverse, which falls towards zero before a failure.

import { DAY } from "./format.js";

const WINDOWS_PER_PLOT = 40; // so zooming in shows faster changes
const MIN_WINDOW_READINGS = 3;
const MAX_INVERSE_RATIO = 10; // over the smallest inverse velocity: a point at rest would flatten the plot

// Returns the least-squares slope per day over the window that ends at each of `values`, or null where there is none.
export function computeVelocities(times, values) {
  const width = (times.at(-1) - times[0]) / WINDOWS_PER_PLOT;
  const window = [];
  return values.map((value, i) => {
    if (value == null) return null;
    window.push(i);
    while (window.length > MIN_WINDOW_READINGS && times[i] - times[window[0]] > width) window.shift();
    if (window.length < MIN_WINDOW_READINGS) return null;
    const meanTime = window.reduce((sum, j) => sum + times[j], 0) / window.length;
    const sumWeighted = (getTerm) => window.reduce((sum, j) => sum + (times[j] - meanTime) * getTerm(j), 0);
    return (DAY * sumWeighted((j) => values[j] - value)) / sumWeighted((j) => times[j] - meanTime);
  });
}

// Returns 1 / speed where the point moves in its latest direction, and otherwise null.
export function computeInverseVelocities(velocities) {
  const direction = Math.sign(velocities.findLast(Boolean) ?? 0);
  const speeds = velocities.map((velocity) => velocity * direction);
  const minSpeed = Math.max(0, ...speeds) / MAX_INVERSE_RATIO;
  return speeds.map((speed) => (speed > minSpeed ? 1 / speed : null));
}
