// The table of an experiment's values, as `cairn table` gives it.
import { call, callIfReady } from "./api.js";
import { card, faint, html, row, section } from "./dom.js";
import { experimentView, sweepChoice } from "./frame.js";
import { go, target } from "./route.js";
import { jobLink, stateMark, stateWord, value, whole } from "./words.js";

const MOST_ROWS = 500;
const DOWNLOADS = [
  ["CSV", "csv"],
  ["Markdown", "md"],
  ["LaTeX", "tex"],
];

// `order` is a column's name, after "-" for falling order. What is missing comes last.
function sorted({ rows, label_columns, value_columns }, order) {
  const name = order.replace(/^-/, "");
  const [label, column] = [label_columns.indexOf(name), value_columns.indexOf(name)];
  if (label < 0 && column < 0) return rows;
  const keyOf = (line) => (label >= 0 ? line.labels[label] : line.cells[column].json);
  const compare = (a, b) =>
    Number.isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b;
  const sign = order.startsWith("-") ? -1 : 1;
  return rows.toSorted((a, b) => !keyOf(a) - !keyOf(b) || sign * compare(keyOf(a), keyOf(b)));
}

function drawTable(table, params) {
  if (table.missing) return card(null, "No job here has reported a value or a metric yet.");
  const order = params.get("sort") ?? "";
  const highest = params.getAll("max");
  const heading = (name, isValue) => {
    const arrow = order === name ? " ↑" : order === `-${name}` ? " ↓" : "";
    const high = highest.includes(name);
    const flip = () =>
      go({ max: high ? highest.filter((other) => other !== name) : [...highest, name] });
    return html(
      "th",
      {},
      html(
        "button",
        { title: "Sort", onclick: () => go({ sort: order === name ? `-${name}` : name }) },
        name,
        arrow,
      ),
      isValue &&
        html("button", { title: "Which end is best", onclick: flip }, high ? "max" : "min"),
    );
  };
  const cell = ({ json, job, best, partial, stale }) =>
    html(
      "td",
      { class: best ? "best" : partial && "partial", title: json },
      job && jobLink(job, json ? value(json) : "–"),
      stale && [" ", stateMark("stale")],
    );
  const line = ({ labels, cells, state }) =>
    html(
      "tr",
      {},
      labels.map((label) => html("td", {}, label)),
      cells.map(cell),
      html("td", {}, stateMark(stateWord(state))),
    );
  const header = html(
    "tr",
    {},
    table.label_columns.map((name) => heading(name)),
    table.value_columns.map((name) => heading(name, true)),
  );
  const notes = table.constants.map((label) => `${label.axis}=${label.value}`);
  if (table.rows.length > MOST_ROWS)
    notes.push(`${MOST_ROWS} of ${whole(table.rows.length)} rows; the downloads have all`);
  const lines = sorted(table, order).slice(0, MOST_ROWS).map(line);
  return card(
    null,
    html("table", { class: "results" }, html("thead", {}, header), html("tbody", {}, lines)),
    html("p", { class: "faint" }, notes.join(" · ")),
  );
}

// The columns, each followed by its interval if the jobs report one.
async function withIntervals(request, columns) {
  const exists = (name) =>
    call("GetTable", { ...request, values: [name] }).then(
      () => [name],
      () => [],
    );
  const groups = columns.map(async (name) => [name, ...(await exists(`${name}_interval`))]);
  return (await Promise.all(groups)).flat();
}

export function resultsView(params) {
  const experiment = params.get("experiment");
  const request = {
    targets: [target(experiment, params.get("sweep"))],
    maximize: params.getAll("max"),
  };
  const intervals = params.has("intervals");
  let values = [];
  async function download(format, ending) {
    const { text } = await call("GetTable", {
      ...request,
      values,
      format: `TABLE_FORMAT_${format.toUpperCase()}`,
    });
    const url = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
    html("a", { href: url, download: `${experiment}.${ending}` }).click();
    URL.revokeObjectURL(url);
  }
  const buttons = DOWNLOADS.map(([format, ending]) =>
    html("button", { onclick: () => download(format, ending) }, format),
  );
  const downloads = html("div", { class: "row push" }, faint("Download"), buttons);
  const sweeps = sweepChoice(params);
  const results = section((table) => drawTable(table, params));
  const toggle = html(
    "button",
    { "aria-pressed": String(intervals), onclick: () => go({ intervals: !intervals && 1 }) },
    "Intervals",
  );
  return experimentView(params, [row(sweeps, toggle, downloads), results], async (nodes) => {
    sweeps.show(nodes.map(({ name }) => name));
    let table = await callIfReady("GetTable", request);
    if (intervals && !table.missing) {
      values = await withIntervals(request, table.value_columns);
      table = await call("GetTable", { ...request, values });
    }
    downloads.hidden = Boolean(table.missing);
    results.show(table);
  });
}
