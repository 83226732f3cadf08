// One curve of several runs. Hovering gives their values, dragging zooms, and a double click zooms out.
import { faint, html, replace, svg } from "./dom.js";
import { scale } from "./scale.js";
import { number } from "./words.js";

const HEIGHT = 250;
const EDGE = { left: 58, right: 12, top: 8, bottom: 22 };
const MOST_IN_TIP = 14;

// An exponential mean, corrected for its start.
function smoothed(values, weight) {
  let [sum, mass] = [0, 0];
  return values.map((value) => {
    if (!Number.isFinite(value)) return value;
    sum = sum * weight + value;
    mass = mass * weight + 1;
    return sum / mass;
  });
}

function extent(numbers) {
  return numbers.reduce(
    ([low, high], n) => [Math.min(low, n), Math.max(high, n)],
    [Infinity, -Infinity],
  );
}

function nearestIndex(steps, step) {
  return steps.reduce(
    (best, at, i) => (Math.abs(at - step) < Math.abs(steps[best] - step) ? i : best),
    0,
  );
}

export class Chart {
  // `onZoom` gets [first step, last step], or null.
  constructor(name, { onZoom, onPoint }) {
    this.onPoint = onPoint;
    this.runs = [];
    this.note = faint();
    this.picture = svg("svg", { role: "img", "aria-label": name });
    this.overlay = svg("g");
    this.tip = html("div", { class: "tip", hidden: true });
    this.element = html(
      "section",
      { class: "card chart" },
      html("h2", {}, name, " ", this.note),
      this.picture,
      this.tip,
    );
    const on = (type, handle) => this.picture.addEventListener(type, handle);
    on("pointermove", (event) => this.hover(event));
    on("pointerleave", () => this.hover(null));
    on("pointerdown", (event) => {
      this.dragStart = this.within(event).x;
      this.picture.setPointerCapture(event.pointerId);
    });
    on("pointerup", (event) => {
      const ends = extent([this.dragStart, this.within(event).x]);
      this.dragStart = undefined;
      if (ends[1] - ends[0] > 8) onZoom(ends.map((x) => Number(this.x.valueAt(x).toFixed(2))));
    });
    on("dblclick", () => onZoom(null));
    new ResizeObserver(() => this.draw()).observe(this.picture);
  }

  // A run is {name, color, steps, values}, and `look` is {log, smoothing, zoom, unit}.
  show(runs, look) {
    this.runs = runs.map((run) => ({ ...run, shown: smoothed(run.values, look.smoothing) }));
    this.look = look;
    this.draw();
  }

  // Dims all runs but this one, or with no name none.
  stress(name) {
    for (const run of this.runs)
      run.group?.classList.toggle("dimmed", Boolean(name) && run.name !== name);
  }

  within(event) {
    const box = this.picture.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  drawable(value) {
    return Number.isFinite(value) && (value > 0 || !this.look.log);
  }

  // The line breaks where a value cannot be drawn. Round ends make a lone point visible.
  trace(steps, values) {
    const commands = values.map((value, i) => {
      if (!this.drawable(value)) return "";
      const point = `${this.x.place(steps[i]).toFixed(1)},${this.y.place(value).toFixed(1)}`;
      return this.drawable(values[i - 1]) ? `L${point}` : `M${point}h0`;
    });
    return commands.join("");
  }

  drawRun(run) {
    const { steps, values, shown, color } = run;
    const dots = shown.flatMap((value, i) => {
      const alone = !this.drawable(shown[i - 1]) && !this.drawable(shown[i + 1]);
      if (!this.drawable(value) || (!alone && i < shown.length - 1)) return [];
      return svg("circle", {
        cx: this.x.place(steps[i]),
        cy: this.y.place(value),
        r: 2.5,
        fill: color,
      });
    });
    const raw =
      this.look.smoothing > 0 &&
      svg("path", { class: "raw", stroke: color, d: this.trace(steps, values) });
    run.group = svg(
      "g",
      { class: "run" },
      raw,
      svg("path", { stroke: color, d: this.trace(steps, shown) }),
      dots,
    );
    return run.group;
  }

  draw() {
    const width = this.picture.clientWidth;
    if (!this.runs.length || !width) return;
    const { log, zoom } = this.look;
    const [right, bottom] = [width - EDGE.right, HEIGHT - EDGE.bottom];
    const steps = zoom ?? extent(this.runs.flatMap((run) => run.steps));
    const inSight = this.runs.flatMap((run) =>
      run.shown.filter((_, i) => run.steps[i] >= steps[0] && run.steps[i] <= steps[1]),
    );
    const values = inSight.filter((value) => this.drawable(value));
    const lost = inSight.length - values.length;
    this.note.textContent = lost
      ? `${lost} not drawn: NaN, infinite${log ? " or not above 0" : ""}`
      : "";
    this.x = scale(steps, [EDGE.left, right], { whole: true, margin: 0.015 });
    this.y = scale(values.length ? extent(values) : [1, 1], [bottom, EDGE.top], {
      log,
      margin: 0.04,
    });
    const across = this.y.ticks(6).map((tick) => {
      const y = this.y.place(tick);
      return [
        svg("line", { class: "grid", x1: EDGE.left, x2: right, y1: y, y2: y }),
        svg("text", { x: EDGE.left - 6, y: y + 4, "text-anchor": "end" }, number(tick, 6)),
      ];
    });
    const along = this.x.ticks(Math.max(2, width / 70)).map((tick) => {
      const x = this.x.place(tick);
      return [
        svg("line", { class: "grid", x1: x, x2: x, y1: EDGE.top, y2: bottom }),
        svg("text", { x, y: bottom + 16, "text-anchor": "middle" }, String(tick)),
      ];
    });
    const unit = svg("text", { x: 0, y: bottom + 16 }, this.look.unit.slice(0, 7));
    // An inner picture cuts off what a zoom leaves outside.
    const box = { x: EDGE.left, y: EDGE.top, width: right - EDGE.left, height: bottom - EDGE.top };
    const lines = svg(
      "svg",
      { ...box, viewBox: Object.values(box).join(" ") },
      this.runs.map((run) => this.drawRun(run)),
    );
    replace(this.picture, across, along, unit, lines, this.overlay);
    if (this.pointer) this.hover(this.pointer);
  }

  hover(event) {
    this.pointer = event;
    this.tip.hidden = !event || !this.runs.length;
    if (this.tip.hidden) {
      replace(this.overlay);
      this.onPoint(null);
      return;
    }
    const at = this.within(event);
    const points = this.runs.map((run) => {
      const i = nearestIndex(run.steps, this.x.valueAt(at.x));
      const [x, y] = [this.x.place(run.steps[i]), this.y.place(run.shown[i])];
      const distance = this.drawable(run.shown[i]) ? Math.hypot(x - at.x, y - at.y) : Infinity;
      return { run, i, x, y, distance };
    });
    const near = points.sort((a, b) => a.distance - b.distance).slice(0, MOST_IN_TIP);
    const vertical = { y: EDGE.top, height: HEIGHT - EDGE.bottom - EDGE.top };
    replace(
      this.overlay,
      this.dragStart !== undefined &&
        svg("rect", {
          class: "band",
          ...vertical,
          x: Math.min(at.x, this.dragStart),
          width: Math.abs(at.x - this.dragStart),
        }),
      svg("line", {
        class: "cursor",
        x1: near[0].x,
        x2: near[0].x,
        y1: vertical.y,
        y2: vertical.y + vertical.height,
      }),
      near
        .filter(({ distance }) => distance < Infinity)
        .map(({ run, x, y }) => svg("circle", { cx: x, cy: y, r: 3.5, fill: run.color })),
    );
    this.onPoint(near[0].distance < 12 ? near[0].run.name : null);
    this.showTip(event, near, points.length - near.length);
  }

  showTip(event, points, more) {
    const smooth = this.look.smoothing > 0;
    const cells = (tag, texts) =>
      texts.filter((text) => text !== false).map((text) => html(tag, {}, text));
    const line = (point) => {
      const { run, i } = point;
      const name = [html("span", { style: { color: run.color } }, "● "), run.name];
      const lowest = extent(run.values.filter(Number.isFinite))[0];
      const texts = [
        name,
        String(run.steps[i]),
        number(run.values[i]),
        smooth && number(run.shown[i]),
        number(lowest),
      ];
      return html("tr", { class: point === points[0] && "nearest" }, cells("td", texts));
    };
    const byValue = points.toSorted((a, b) => b.run.values[b.i] - a.run.values[a.i]);
    const header = html(
      "tr",
      {},
      cells("th", ["", this.look.unit, "value", smooth && "smoothed", "lowest"]),
    );
    replace(
      this.tip,
      html("table", {}, header, byValue.map(line)),
      more > 0 && faint(`and ${more} further away`),
    );
    const { offsetWidth: width, offsetHeight: height } = this.tip;
    // Below the chart, or else above it, so that it hides none of the lines.
    const box = this.picture.getBoundingClientRect();
    const top = box.bottom + height + 8 < innerHeight ? box.bottom + 4 : box.top - height - 4;
    const left = Math.min(event.clientX - width / 2, innerWidth - width - 24);
    this.tip.style.left = `${Math.max(0, left)}px`;
    this.tip.style.top = `${Math.max(0, top)}px`;
  }
}
