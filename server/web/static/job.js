// One job in full.
import { call } from "./api.js";
import { curvePanel } from "./curves.js";
import { card, faint, html, row, section, stack, table } from "./dom.js";
import { logPanel } from "./log.js";
import { href } from "./route.js";
import { scorePanel } from "./score.js";
import {
  bytes,
  detailOf,
  duration,
  jobLink,
  number,
  plural,
  stateMark,
  stateWord,
  value,
} from "./words.js";

const MOST_ROWS = 300;
const MOST_LETTERS = 300;

const code = (text) => html("code", {}, text);

function heading(job) {
  return row(
    html(
      "h1",
      {},
      job.experiment && [
        html("a", { href: href("overview", { experiment: job.experiment }) }, job.experiment),
        " / ",
      ],
      job.name || job.id.slice(0, 12),
    ),
    stateMark(stateWord(job.state)),
    job.stale && stateMark("stale"),
    faint(job.kind),
    html("code", { class: "faint", title: job.id }, job.id.slice(0, 12)),
  );
}

function standing({ summary, attempts, log_tail }, reasons) {
  const state = stateWord(summary.state);
  if (state === "running") return card(null, detailOf(summary));
  if (!reasons.length) return null;
  const failed = state === "failed";
  const cause = failed && attempts.at(-1)?.message;
  return html(
    "section",
    { class: failed ? "card bad" : "card" },
    html("h2", {}, failed ? "Cause of failure" : "Why"),
    (cause ? [cause] : reasons).map((reason) => html("p", {}, reason)),
    failed && html("pre", { class: "faint" }, log_tail),
  );
}

function usage(figures) {
  const percent = (share) => `${Math.round(100 * share)}%`;
  const lines = [
    ["GPU busy", figures.gpu_utilization, percent],
    ["GPU memory", figures.gpu_memory_bytes, bytes],
    ["Waiting for data", figures.data_wait, percent],
    ["Hours of audio per hour", figures.audio_hours_per_hour, (hours) => number(hours, 3)],
  ]
    .filter(([, figure]) => figure !== undefined)
    .map(([name, figure, format]) => html("span", {}, faint(name), " ", format(figure)));
  return lines.length > 0 && card("Usage", row(lines));
}

// Nested parameters as [path, text], with a map of plain values on one line.
function flatten(item, path = "") {
  if (item === null) return [];
  if (typeof item !== "object") return [[path, String(item)]];
  const entries = Object.entries(item).filter(([, inner]) => inner !== null);
  if (!entries.length) return [];
  const list = Array.isArray(item);
  if (path && entries.every(([, inner]) => typeof inner !== "object")) {
    const line = entries.map(([key, inner]) => (list ? inner : `${key}: ${inner}`)).join(", ");
    if (line.length < 90) return [[path, list ? `[${line}]` : line]];
  }
  return entries.flatMap(([key, inner]) =>
    flatten(inner, list ? `${path}[${key}]` : path ? `${path}.${key}` : key),
  );
}

function parameters({ params_json, needs, ranks, names, summary }) {
  const requested = [
    plural(needs.cpu, "cpu"),
    needs.memory_bytes && bytes(needs.memory_bytes),
    needs.gpu && (needs.gpu_share ? `${needs.gpu_share} GPU` : plural(needs.gpu, "GPU")),
    needs.nodes > 1 && plural(needs.nodes, "node"),
    ranks > 1 && plural(ranks, "rank"),
    needs.time_seconds && duration(needs.time_seconds),
    ...needs.labels,
  ];
  const lines = flatten(JSON.parse(params_json));
  const others = names
    .filter((name) => name !== `${summary.experiment}/${summary.name}`)
    .slice(0, 20);
  return card(
    "Parameters",
    table(null, [
      ...lines.slice(0, MOST_ROWS).map(([path, text]) => [faint(path), code(text)]),
      ...(lines.length > MOST_ROWS ? [["", `and ${lines.length - MOST_ROWS} more`]] : []),
      [faint("needs"), requested.filter(Boolean).join(", ")],
      ...others.map((name) => [faint("also named"), jobLink(name)]),
    ]),
  );
}

function outputs(list) {
  const place = ({ path, size_bytes, removed }) => [
    code(path),
    " ",
    faint(removed ? "removed" : bytes(size_bytes)),
  ];
  const content = ({ json }) => {
    const text = value(json);
    if (text.length <= MOST_LETTERS) return text;
    return html("details", {}, html("summary", {}, `${text.slice(0, 40)}…`), code(text));
  };
  const isPart = ({ name }) => name.includes(".");
  const lines = (some) =>
    table(
      null,
      some.map((output) => [faint(output.name), output.path ? place(output) : content(output)]),
    );
  const parts = list
    .filter(isPart)
    .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  return (
    list.length > 0 &&
    card(
      "Outputs",
      lines(list.filter((output) => !isPart(output))),
      parts.length > 0 &&
        html(
          "details",
          {},
          html("summary", {}, plural(parts.length, "part")),
          lines(parts.slice(-MOST_ROWS)),
        ),
    )
  );
}

function attempts(list) {
  const line = (attempt) => {
    const outcome = stateWord(attempt.outcome).replace("unspecified", "running");
    const harmless = ["succeeded", "running", "cancelled", "preempted"].includes(outcome);
    return [
      String(attempt.number),
      [
        stateMark(harmless ? outcome : "failed", outcome.replace("gpu", "GPU")),
        html("div", { class: "faint" }, attempt.message),
      ],
      new Date(attempt.started_unix_seconds * 1000).toLocaleString([], {
        dateStyle: "short",
        timeStyle: "short",
      }),
      duration(attempt.seconds),
      attempt.peak_memory_bytes > 0 && bytes(attempt.peak_memory_bytes),
      attempt.workers.join(", "),
    ];
  };
  return (
    list.length > 0 &&
    card("Attempts", table(["", "Outcome", "Started", "Took", "Memory", "Workers"], list.map(line)))
  );
}

export function jobView(params) {
  const job = params.get("job") ?? "";
  const parts = Object.fromEntries(
    Object.entries({ heading, standing, usage, parameters, outputs, attempts }).map(
      ([name, draw]) => [name, section(draw)],
    ),
  );
  const curves = curvePanel(params, { single: true });
  const score = scorePanel(job, params);
  const log = logPanel(job, params);
  const facts = html(
    "div",
    { class: "columns" },
    parts.parameters,
    stack(parts.attempts, parts.outputs),
  );
  return {
    title: job,
    experiment: job.split("/")[0],
    element: stack(
      parts.heading,
      parts.standing,
      parts.usage,
      score.element,
      curves.element,
      log.element,
      facts,
    ),
    async refresh() {
      const details = await call("GetJob", { job });
      const { summary, params_json, needs, ranks, names } = details;
      const plain = ["done", "running"].includes(stateWord(summary.state)) && !summary.stale;
      parts.heading.show(summary);
      parts.standing.show(details, plain ? [] : (await call("Explain", { job })).reasons);
      parts.parameters.show({
        params_json,
        needs,
        ranks,
        names,
        summary: { experiment: summary.experiment, name: summary.name },
      });
      parts.usage.show(details.usage ?? {});
      parts.outputs.show(details.outputs);
      parts.attempts.show(details.attempts);
      await Promise.all([curves.refresh([job]), log.refresh(details), score.refresh(details)]);
    },
  };
}
