// A chart for each curve, with the runs overlaid, and the controls that all charts share.
import { call } from "./api.js";
import { Chart } from "./chart.js";
import { card, faint, html, replace, row, section, stack } from "./dom.js";
import { experimentView, sweepChoice } from "./frame.js";
import { go, remember, target } from "./route.js";
import { addressOf, jobLink } from "./words.js";

const MOST_RUNS = 100;
const MOST_POINTS = 1000;
// These stay apart on light and on dark, and under the common kinds of colour blindness.
const COLORS = [
  "#3b82e0",
  "#e2691c",
  "#12a474",
  "#cc6fb0",
  "#d1a10d",
  "#4cb8dc",
  "#8f6ae0",
  "#de4b5a",
];

// The curves within an epoch, which have an axis and a zoom of their own (base/curves.h).
const countsUpdates = (name) => name.startsWith("update/");

const colorOf = (index) => COLORS[index] ?? `oklch(0.66 0.14 ${(index * 137.5) % 360})`;

// `colors` keeps each run's, as one that starts to report may come before the others.
function runsOf(jobs, colors) {
  for (const address of jobs.map(({ job }) => addressOf(job))) {
    if (!colors.has(address)) colors.set(address, colorOf(colors.size));
  }
  const several = new Set(jobs.map(({ job }) => job.experiment)).size > 1;
  return jobs.map(({ job, curves }) => ({
    address: addressOf(job),
    name: several || !job.name ? addressOf(job) : job.name,
    color: colors.get(addressOf(job)),
    curves,
  }));
}

export function curvePanel(params, { single = false, controls = [] } = {}) {
  const zoom = params.getAll("zoom").map(Number);
  const look = {
    log: params.has("log"),
    smoothing: Math.min(0.99, Math.max(0, Number(params.get("smoothing")) || 0)),
    zoom: zoom.length === 2 && zoom[0] < zoom[1] ? zoom : null,
    updateZoom: null,
    filter: params.get("filter") ?? "",
    hidden: params.getAll("hide"),
  };
  const charts = new Map();
  const colors = new Map();
  let runs = [];
  let unit = "step";
  let received;

  function stress(name) {
    for (const chart of charts.values()) chart.stress(name);
  }

  const matches = (run) =>
    look.filter
      .toLowerCase()
      .split(/\s+/)
      .every((word) => run.name.toLowerCase().includes(word));

  function change(changes) {
    Object.assign(look, changes);
    remember({
      log: look.log && 1,
      smoothing: look.smoothing || "",
      zoom: look.zoom,
      filter: look.filter,
      hide: look.hidden,
    });
    draw();
  }

  function runLine({ address, name, color }, shown) {
    const toggle = () =>
      change({
        hidden: shown
          ? [...look.hidden, address]
          : look.hidden.filter((other) => other !== address),
      });
    return html(
      "label",
      { onpointerenter: () => stress(name), onpointerleave: () => stress(null) },
      html("input", {
        type: "checkbox",
        checked: shown,
        "aria-label": name,
        style: { accentColor: color },
        onchange: toggle,
      }),
      jobLink(address, name),
    );
  }

  const log = html("button", { onclick: () => change({ log: !look.log }) }, "Log scale");
  const slider = html("input", {
    type: "range",
    min: 0,
    max: 0.99,
    step: 0.01,
    value: look.smoothing,
    oninput: () => change({ smoothing: Number(slider.value) }),
  });
  const zoomOut = html(
    "button",
    { onclick: () => change({ zoom: null, updateZoom: null }) },
    "Zoom out",
  );
  const filter = html("input", {
    type: "search",
    placeholder: "Filter runs",
    "aria-label": "Filter runs",
    value: look.filter,
    oninput: () => change({ filter: filter.value }),
  });
  const note = html("span", { class: "faint push" });
  const list = section((lines) => lines.map(([run, shown]) => runLine(run, shown)));
  const all = row(
    html("button", { onclick: () => change({ hidden: [] }) }, "All"),
    html(
      "button",
      { onclick: () => change({ hidden: runs.map(({ address }) => address) }) },
      "None",
    ),
  );
  const grid = html("div", { class: "charts" });
  const body = html(
    "div",
    { class: single ? "curves single" : "curves" },
    grid,
    !single && html("section", { class: "card runs" }, filter, list, all),
  );
  const empty = card(null, "No job here has reported a metric yet.");
  const element = stack(
    row(controls, log, html("label", {}, faint("Smoothing"), slider), zoomOut, note),
    body,
    empty,
  );
  element.hidden = true;

  function draw() {
    log.setAttribute("aria-pressed", look.log);
    zoomOut.hidden = !look.zoom && !look.updateZoom;
    const isShown = (run) => !look.hidden.includes(run.address);
    list.show(runs.filter(matches).map(({ curves, ...run }) => [run, isShown(run)]));
    const lines = runs
      .filter(matches)
      .filter(isShown)
      .flatMap(({ name, color, curves }) =>
        curves.map((curve) => ({
          curve: curve.name,
          name,
          color,
          steps: curve.steps.map(Number),
          values: curve.values.map(Number),
        })),
      );
    const byCurve = Map.groupBy(lines, ({ curve }) => curve);
    const names = [...byCurve.keys()].sort(
      (a, b) =>
        countsUpdates(a) - countsUpdates(b) ||
        (a === "learning_rate") - (b === "learning_rate") ||
        a.localeCompare(b),
    );
    for (const name of names) {
      if (!charts.has(name))
        charts.set(
          name,
          new Chart(name, {
            onZoom: (to) => change({ [countsUpdates(name) ? "updateZoom" : "zoom"]: to }),
            onPoint: stress,
          }),
        );
    }
    const elements = names.map((name) => charts.get(name).element);
    if (
      elements.length !== grid.children.length ||
      elements.some((chart, i) => chart !== grid.children[i])
    )
      replace(grid, elements);
    for (const name of names) {
      const axis = countsUpdates(name) ? { unit: "update", zoom: look.updateZoom } : { unit };
      charts.get(name).show(byCurve.get(name), { ...look, ...axis });
    }
  }

  async function refresh(targets) {
    const { jobs, has_more } = await call("GetCurves", {
      targets,
      max_jobs: MOST_RUNS,
      max_points: MOST_POINTS,
    });
    element.hidden = single && !jobs.length;
    body.hidden = !jobs.length;
    empty.hidden = jobs.length > 0;
    note.textContent = has_more
      ? `The first ${MOST_RUNS} runs; choose a sweep for others`
      : "Drag to zoom";
    unit = [...new Set(jobs.map((job) => job.step_unit || "step"))].join("/");
    runs = runsOf(jobs, colors);
    const text = JSON.stringify(runs);
    if (text !== received) draw();
    received = text;
  }

  return { element, refresh };
}

export function curvesView(params) {
  const sweeps = sweepChoice(params);
  const panel = curvePanel(params, { controls: sweeps });
  return experimentView(params, panel.element, async (nodes) => {
    sweeps.show(nodes.map(({ name }) => name));
    await panel.refresh([target(params.get("experiment"), params.get("sweep"))]);
  });
}

export function comparisonView(params) {
  const chosen = params.getAll("experiment");
  const toggle = (name) =>
    go({
      experiment: chosen.includes(name)
        ? chosen.filter((other) => other !== name)
        : [...chosen, name],
    });
  const picker = section(
    (names) => [
      faint(chosen.length ? "Experiments" : "All experiments, or only"),
      names.map((name) =>
        html(
          "button",
          { "aria-pressed": String(chosen.includes(name)), onclick: () => toggle(name) },
          name,
        ),
      ),
    ],
    row(),
  );
  const panel = curvePanel(params);
  return {
    title: "Compare runs",
    element: stack(html("h1", {}, "Compare runs"), picker, panel.element),
    async refresh(experiments) {
      picker.show(experiments.map(({ name }) => name));
      await panel.refresh(chosen.map((name) => target(name)));
    },
  };
}
