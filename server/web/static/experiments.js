// The list of experiments, and the overview of one.
import { call } from "./api.js";
import { card, html, section, stack, table } from "./dom.js";
import { experimentView } from "./frame.js";
import { drawGraph } from "./graph.js";
import { jobTable } from "./jobs.js";
import { href, target } from "./route.js";
import { countsBar, countsLine, stateName, tally, total, whole } from "./words.js";

const MOST_PRESSING = 12;

// The jobs that have failed and those that run, of one experiment or of all.
function pressingJobs(experiment) {
  const lists = [
    ["failed", "Failed"],
    ["running", "Running"],
  ].map(([state, title]) => ({
    state,
    element: section((jobs, count) => {
      const more =
        count > jobs.length &&
        (experiment
          ? html("a", { href: href("jobs", { experiment, state }) }, `All ${whole(count)}`)
          : `and ${whole(count - jobs.length)} more`);
      return jobs.length > 0 && card(title, jobTable(jobs, !experiment), more);
    }),
  }));
  const targets = experiment ? [target(experiment)] : [];
  async function refresh(counts) {
    for (const { state, element } of lists) {
      const count = tally(counts)[state];
      const request = { targets, states: [stateName(state)], limit: MOST_PRESSING };
      element.show(count ? (await call("GetStatus", request)).jobs : [], count);
    }
  }
  return { elements: lists.map((list) => list.element), refresh };
}

function experimentList(experiments) {
  if (!experiments.length) {
    return card(
      "Nothing has been submitted yet",
      "Try ",
      html("code", {}, "cairn init && cairn run experiment.yaml"),
    );
  }
  const line = ({ name, counts }) => [
    html("a", { href: href("overview", { experiment: name }) }, name),
    whole(total(counts)),
    countsBar(counts),
    countsLine(counts, name),
  ];
  return card(null, table(["Name", "Jobs", "Progress", ""], experiments.map(line)));
}

export function homeView() {
  const list = section(experimentList);
  const pressing = pressingJobs();
  return {
    title: "Experiments",
    element: stack(html("h1", {}, "Experiments"), list, pressing.elements),
    async refresh(experiments) {
      list.show(experiments);
      await pressing.refresh(experiments.flatMap(({ counts }) => counts));
    },
  };
}

export function overviewView(params) {
  const experiment = params.get("experiment");
  const graph = section((nodes, width) => card(null, drawGraph(experiment, nodes, width)));
  const pressing = pressingJobs(experiment);
  return experimentView(params, [graph, pressing.elements], async (nodes) => {
    graph.show(nodes, document.querySelector("main").clientWidth - 34);
    await pressing.refresh(nodes.flatMap(({ counts }) => counts));
  });
}
