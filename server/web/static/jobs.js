// Lists of jobs.
import { call } from "./api.js";
import { card, choice, faint, html, row, section, table } from "./dom.js";
import { experimentView, sweepChoice } from "./frame.js";
import { go, target } from "./route.js";
import {
  addressOf,
  detailOf,
  jobLink,
  STATES,
  stateMark,
  stateName,
  stateWord,
  tally,
  total,
  whole,
} from "./words.js";

const PAGE = 100;

export function jobTable(jobs, withExperiment) {
  const line = (job) => [
    jobLink(addressOf(job), withExperiment ? addressOf(job) : job.name),
    stateMark(job.stale ? "stale" : stateWord(job.state)),
    faint(job.kind),
    detailOf(job),
  ];
  return table(["Job", "State", "Kind", ""], jobs.map(line));
}

function pager(page, count) {
  const turn = (text, to, possible) =>
    html("button", { disabled: !possible, onclick: () => go({ page: to }) }, text);
  if (count <= PAGE && page === 0) return null;
  return [
    faint(
      `${whole(page * PAGE + 1)}–${whole(Math.min(count, (page + 1) * PAGE))} of ${whole(count)}`,
    ),
    turn("Previous", page - 1, page > 0),
    turn("Next", page + 1, (page + 1) * PAGE < count),
  ];
}

export function jobsView(params) {
  const state = params.get("state") ?? "";
  const page = Math.max(0, parseInt(params.get("page"), 10) || 0);
  const request = {
    targets: [target(params.get("experiment"), params.get("sweep"))],
    states: state ? [stateName(state)] : [],
    with_values: true,
    offset: page * PAGE,
    limit: PAGE,
  };
  const sweeps = sweepChoice(params);
  const states = choice(
    "State",
    [["", "any"], ...STATES.map((word) => [word, word])],
    state,
    (to) => go({ state: to, page: "" }),
  );
  const pages = section((count) => pager(page, count), html("div", { class: "row push" }));
  const list = section((jobs) => card(null, jobs.length ? jobTable(jobs) : "No job matches."));
  return experimentView(params, [row(sweeps, states, pages), list], async (nodes) => {
    sweeps.show(nodes.map(({ name }) => name));
    const { jobs, counts } = await call("GetStatus", request);
    pages.show(state ? (tally(counts)[state] ?? 0) : total(counts));
    list.show(jobs);
  });
}
