// Lists of jobs.
import { call } from "./api.js";
import { card, choice, faint, html, row, section, table } from "./dom.js";
import { experimentView, sweepChoice } from "./frame.js";
import { go, target } from "./route.js";
import {
  addressOf,
  detailOf,
  jobLink,
  pager,
  STATES,
  stateMark,
  stateName,
  stateWord,
  tally,
  total,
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
  const pages = section(
    (count) => pager(page, PAGE, count, (to) => go({ page: to })),
    html("div", { class: "row push" }),
  );
  const list = section((jobs) => card(null, jobs.length ? jobTable(jobs) : "No job matches."));
  return experimentView(params, [row(sweeps, states, pages), list], async (nodes) => {
    sweeps.show(nodes.map(({ name }) => name));
    const { jobs, counts } = await call("GetStatus", request);
    pages.show(state ? (tally(counts)[state] ?? 0) : total(counts));
    list.show(jobs);
  });
}
