// The workers, and what their CPUs, memory and GPUs are doing.
import { call } from "./api.js";
import { card, faint, html, section, stack, table } from "./dom.js";
import { bytes, duration, jobLink, meter, plural, stateMark } from "./words.js";

const MOST_JOBS = 4;

function gpus({ resources, used_gpus }) {
  const box = ({ id, model, memory_bytes }) => {
    const state = used_gpus.includes(id) ? "running" : "free";
    const title = [model, memory_bytes && bytes(memory_bytes), state].filter(Boolean).join(", ");
    return html("span", { class: "gpu", "data-state": state, title }, id);
  };
  return [resources.gpus.map(box), html("div", { class: "faint" }, resources.gpus[0]?.model)];
}

function line(worker) {
  const {
    name,
    host,
    state,
    resources,
    used_cpu,
    used_memory_bytes,
    jobs,
    allocation,
    seconds_left,
  } = worker;
  const about = [
    host,
    ...resources.labels,
    allocation && `allocation ${allocation}`,
    seconds_left !== undefined && `${duration(seconds_left)} left`,
  ];
  return [
    [name, html("div", { class: "faint" }, about.filter(Boolean).join(" · "))],
    stateMark(state),
    [`${used_cpu} of ${resources.cpu}`, meter(used_cpu, resources.cpu)],
    [
      `${bytes(used_memory_bytes)} of ${bytes(resources.memory_bytes)}`,
      meter(used_memory_bytes, resources.memory_bytes),
    ],
    gpus(worker),
    [
      jobs.slice(0, MOST_JOBS).map((job) => html("div", {}, jobLink(job))),
      jobs.length > MOST_JOBS && faint(`and ${jobs.length - MOST_JOBS} more`),
    ],
  ];
}

function drawWorkers(workers) {
  if (!workers.length)
    return card(
      "There are no workers",
      html("code", {}, "cairn worker"),
      " starts one beside ",
      html("code", {}, "cairn server"),
      ".",
    );
  const sum = (of) => workers.reduce((count, worker) => count + of(worker), 0);
  const title = [
    plural(workers.length, "worker"),
    `${sum((w) => w.used_cpu)} of ${plural(
      sum((w) => w.resources.cpu),
      "CPU",
    )} taken`,
    `${sum((w) => w.used_gpus.length)} of ${plural(
      sum((w) => w.resources.gpus.length),
      "GPU",
    )} taken`,
  ];
  return card(
    title.join(" · "),
    table(["Worker", "State", "CPUs", "Memory", "GPUs", "Jobs"], workers.map(line)),
  );
}

export function workersView() {
  const list = section(drawWorkers);
  return {
    title: "Workers",
    element: stack(html("h1", {}, "Workers"), list),
    refresh: async () => list.show((await call("ListWorkers")).workers),
  };
}
