// Plot overlays: limits, vertical lines at event times, and markers on readings.

const MARKER_RADIUS = 4; // pixels from a shape's centre to its edge
const SHAPES = {
  watch: [
    [0, -1],
    [1, 0],
    [0, 1],
    [-1, 0],
    [0, -1],
  ],
  alarm: [
    [0, -1.2],
    [1.1, 0.9],
    [-1.1, 0.9],
    [0, -1.2],
  ],
  fault: [
    [-1, -1],
    [1, 1],
    [0, 0],
    [1, -1],
    [-1, 1],
    [0, 0],
  ],
  manual: Array.from({ length: 17 }, (_, i) => [1.4 * Math.cos((i * Math.PI) / 8), 1.4 * Math.sin((i * Math.PI) / 8)]),
};

export const getColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function drawWithStyle({ ctx }, name, dash, draw) {
  ctx.save();
  ctx.lineWidth = devicePixelRatio;
  ctx.strokeStyle = ctx.fillStyle = getColour(name);
  ctx.setLineDash(dash.map((length) => length * devicePixelRatio));
  draw(ctx);
  ctx.restore();
}

// Each limit is drawn over the time in which it was in force.
export function drawLimits(plot, periods) {
  const { left, top, width, height } = plot.bbox;
  let start = left;
  for (const { until, ...limits } of periods) {
    const end = until == null ? left + width : Math.min(left + width, plot.valToPos(until, "x", true));
    for (const [key, limit] of Object.entries(limits)) {
      const y = limit == null ? NaN : plot.valToPos(limit, "y", true);
      if (end <= start || !(y >= top && y <= top + height)) continue;
      const [name, dash] = key.startsWith("watch") ? ["watch", [8, 4]] : ["alarm", []];
      drawWithStyle(plot, name, dash, (ctx) => ctx.stroke(new Path2D(`M${start} ${y}H${end}`)));
    }
    start = Math.max(start, end);
  }
}

export function drawVerticalLines(plot, times, name, dash) {
  const { left, top, height } = plot.bbox;
  drawWithStyle(plot, name, dash, (ctx) => {
    for (const x of times.map((time) => plot.valToPos(time, "x", true))) {
      if (x >= left) ctx.stroke(new Path2D(`M${x} ${top}v${height}`));
    }
  });
}

// A state may have no value, so its initial is drawn at the bottom of the plot.
export function drawStates(plot, states) {
  drawWithStyle(plot, "faint", [], (ctx) => {
    Object.assign(ctx, {
      font: `bold ${12 * devicePixelRatio}px system-ui`,
      textAlign: "center",
      textBaseline: "bottom",
    });
    for (const [time, state] of states)
      ctx.fillText(state[0].toUpperCase(), plot.valToPos(time, "x", true), plot.bbox.top + plot.bbox.height);
  });
}

// `markers` has one entry per value of the plot's last series. An entry that is a key of SHAPES is drawn.
export function drawMarkers(plot, markers) {
  const { bbox, data } = plot;
  const size = MARKER_RADIUS * devicePixelRatio;
  for (const [name, shape] of Object.entries(SHAPES)) {
    let lastPosition = [-Infinity, 0];
    drawWithStyle(plot, name, [], (ctx) =>
      markers.forEach((marker, i) => {
        if (marker !== name) return;
        const value = data.at(-1)[i];
        const x = plot.valToPos(data[0][i], "x", true);
        const y = value == null ? bbox.top + bbox.height - size : plot.valToPos(value, "y", true);
        if (Math.hypot(x - lastPosition[0], y - lastPosition[1]) < 2.5 * size) return; // overlapping markers would hide the line
        lastPosition = [x, y];
        const path = new Path2D(`M${shape.map(([dx, dy]) => `${x + dx * size} ${y + dy * size}`).join("L")}`);
        if (name !== "manual") ctx.fill(path);
        ctx.stroke(path);
      }),
    );
  }
}
