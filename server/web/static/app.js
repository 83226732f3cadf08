// The frame of the dashboard. It opens the view that the address names, and keeps it up to date.
//
// A view is a function of the address's parameters that gives {title, element, refresh}. `refresh`
// is called at once and then every so often, with the list of experiments.
import { call, fetchText, Refusal } from "./api.js";
import { comparisonView, curvesView } from "./curves.js";
import { card, html, replace, section } from "./dom.js";
import { homeView, overviewView } from "./experiments.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { resultsView } from "./results.js";
import { current, href } from "./route.js";
import { countsBar } from "./words.js";
import { workersView } from "./workers.js";

const VIEWS = new Map([
  ["", homeView],
  ["overview", overviewView],
  ["jobs", jobsView],
  ["curves", curvesView],
  ["results", resultsView],
  ["job", jobView],
  ["compare", comparisonView],
  ["workers", workersView],
]);
const PLACES = [
  ["", "Experiments"],
  ["compare", "Compare runs"],
  ["workers", "Workers"],
];
const PAUSE_MS = 1000;

const byId = (id) => document.getElementById(id);

const places = section(
  (view) =>
    PLACES.map(([to, text]) =>
      html("a", { href: href(to), "aria-current": to === view && "page" }, text),
    ),
  byId("places"),
);
const experiments = section(
  (list, open) =>
    list.map(({ name, counts }) =>
      html(
        "a",
        {
          href: href("overview", { experiment: name }),
          title: name,
          "aria-current": name === open && "page",
        },
        html("div", { class: "clip" }, name),
        countsBar(counts),
      ),
    ),
  byId("experiments"),
);

function sound(alarm) {
  byId("alarm").textContent = alarm;
  byId("alarm").hidden = !alarm;
}

const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
const shownAgain = () =>
  new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));

async function refresh(view) {
  try {
    const listed = await call("ListExperiments");
    experiments.show(listed.experiments, view.experiment);
    await view.refresh(listed.experiments);
    return listed.alarm;
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    return error.message;
  }
}

let opened;

async function open() {
  const { view: name, params } = current();
  const lost = () => ({
    title: "Not found",
    element: card("There is no such page."),
    refresh() {},
  });
  const view = (VIEWS.get(name) ?? lost)(params);
  opened = view;
  document.title = `${view.title} · cairn`;
  places.show(name);
  replace(document.querySelector("main"), view.element);
  while (opened === view) {
    const start = performance.now();
    const alarm = await refresh(view);
    if (opened === view) sound(alarm);
    // However large the workspace, a page takes a small share of the server's time.
    await sleep(PAUSE_MS + 4 * (performance.now() - start));
    if (document.hidden) await shownAgain();
  }
}

async function share() {
  const link = `${location.origin}${location.pathname}?token=${await fetchText("viewing-token")}${location.hash}`;
  await navigator.clipboard.writeText(link);
  const label = byId("share").textContent;
  byId("share").textContent = "Copied";
  await sleep(1500);
  if (label !== "Copied") byId("share").textContent = label;
}

function switchTheme() {
  const dark =
    (localStorage.theme ??
      (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.theme = document.documentElement.dataset.theme = dark ? "light" : "dark";
}

// The token is in storage by now, and need not be in screenshots.
history.replaceState(null, "", location.pathname + location.hash);
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
byId("theme").addEventListener("click", switchTheme);
byId("share").addEventListener("click", share);
addEventListener("hashchange", open);
open();
byId("workspace").textContent = await fetchText("workspace");
