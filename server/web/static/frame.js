// What the views of one experiment have in common: its name, progress and tabs.
import { call } from "./api.js";
import { choice, faint, html, row, section, stack } from "./dom.js";
import { current, go, href } from "./route.js";
import { countsBar, countsLine, plural, total } from "./words.js";

const TABS = [
  ["overview", "Overview"],
  ["jobs", "Jobs"],
  ["curves", "Curves"],
  ["results", "Results"],
];

// `refresh` gets the nodes of the experiment's graph.
export function experimentView(params, elements, refresh) {
  const experiment = params.get("experiment") ?? "";
  const { view } = current();
  const head = section(
    (counts) => [
      row(
        html("h1", {}, experiment),
        faint(plural(total(counts), "job")),
        countsLine(counts, experiment),
      ),
      countsBar(counts),
    ],
    stack(),
  );
  const tab = ([to, text]) =>
    html(
      "a",
      {
        href: href(to, { experiment, sweep: params.get("sweep") }),
        "aria-current": to === view && "page",
      },
      text,
    );
  return {
    title: experiment,
    experiment,
    element: stack(head, html("nav", { class: "tabs" }, TABS.map(tab)), elements),
    async refresh() {
      const { nodes } = await call("GetGraph", { experiment });
      head.show(nodes.flatMap((node) => node.counts));
      await refresh(nodes);
    },
  };
}

// Shown with a list of names.
export function sweepChoice(params) {
  const MOST = 500;
  const chosen = params.get("sweep") ?? "";
  return section((names) => {
    const offered = [...new Set(["", ...names.slice(0, MOST), chosen])];
    return choice(
      "Jobs",
      offered.map((name) => [name, name || "all"]),
      chosen,
      (sweep) => go({ sweep, page: "", sort: "", max: "" }),
    );
  });
}
