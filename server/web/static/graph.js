// An experiment's graph, from left to right. The server has folded each sweep into one node.
import { html, svg } from "./dom.js";
import { href, target } from "./route.js";
import { countsBar, plural, tally, total } from "./words.js";

const MOST_NODES = 120;
const NODE_HEIGHT = 52;
const ROW = 66;

// A node's column is the length of the longest path to it. Folding can make cycles; one is cut at
// its first node.
function columnsOf(nodes) {
  const columns = nodes.map(() => 0);
  const unmet = nodes.map((node) => node.needs.length);
  const users = nodes.map(() => []);
  for (const [i, node] of nodes.entries()) {
    for (const need of node.needs) users[need].push(i);
  }
  const placed = new Set();
  const place = (start) => {
    for (const queue = [start]; queue.length; ) {
      const i = queue.pop();
      if (placed.has(i)) continue;
      placed.add(i);
      for (const user of users[i].filter((other) => !placed.has(other))) {
        columns[user] = Math.max(columns[user], columns[i] + 1);
        if (--unmet[user] === 0) queue.push(user);
      }
    }
  };
  for (const i of nodes.keys()) if (nodes[i].needs.length === 0) place(i);
  for (const i of nodes.keys()) place(i);
  return columns;
}

function fold(nodes, keyOf) {
  const groups = [...Map.groupBy(nodes.keys(), keyOf).values()];
  const groupOf = [];
  for (const [group, members] of groups.entries()) {
    for (const i of members) groupOf[i] = group;
  }
  return groups.map((members, group) => {
    const [first, last] = [nodes[members[0]], nodes[members.at(-1)]];
    const needs = new Set(members.flatMap((i) => nodes[i].needs.map((need) => groupOf[need])));
    needs.delete(group);
    const several = members.length > 1 && {
      name: `${first.name} … ${last.name}`,
      axes: [],
      mixed: true,
    };
    return {
      ...first,
      ...several,
      needs: [...needs],
      counts: members.flatMap((i) => nodes[i].counts),
    };
  });
}

// Jobs that were named one by one fold too: by their names without numbers, by kind and column, or
// at last by kind.
function readable(nodes) {
  if (nodes.length <= MOST_NODES) return nodes;
  const columns = columnsOf(nodes);
  const keys = [
    (i) => `${nodes[i].kind} ${nodes[i].name.replace(/\d+/g, "")}`,
    (i) => `${nodes[i].kind} ${columns[i]}`,
  ];
  const key = keys.find((keyOf) => new Set(Array.from(nodes.keys(), keyOf)).size <= MOST_NODES);
  return fold(nodes, key ?? ((i) => nodes[i].kind));
}

// Each node sits as near to the mean of what it needs as its neighbours allow.
function rowsOf(nodes, columns) {
  const rows = [];
  const layers = [...Map.groupBy(nodes.keys(), (i) => columns[i])].sort(([a], [b]) => a - b);
  const tallest = Math.max(...layers.map(([, members]) => members.length));
  for (const [, members] of layers) {
    const preferredRow = (i) => {
      const known = nodes[i].needs.map((need) => rows[need]).filter((at) => at !== undefined);
      return known.length
        ? known.reduce((a, b) => a + b) / known.length
        : (tallest - members.length) / 2;
    };
    let least = 0;
    members
      .map((i) => [preferredRow(i), i])
      .sort(([a], [b]) => a - b)
      .forEach(([at, i], k) => {
        rows[i] = Math.min(Math.max(at, least), tallest - (members.length - k));
        least = rows[i] + 1;
      });
  }
  return rows;
}

// An edge is implied if a longer path has the same ends. Such edges show only on hovering.
function edgesOf(nodes, columns) {
  const ancestors = [];
  return [...nodes.keys()]
    .sort((a, b) => columns[a] - columns[b])
    .flatMap((to) => {
      const distant = new Set(nodes[to].needs.flatMap((need) => [...(ancestors[need] ?? [])]));
      ancestors[to] = new Set([...distant, ...nodes[to].needs]);
      return nodes[to].needs.map((from) => ({ from, to, implied: distant.has(from) }));
    });
}

function linkOf(experiment, node) {
  if (node.mixed) return href("jobs", { experiment });
  if (node.axes.length) return href("jobs", { experiment, sweep: node.name });
  return href("job", { job: target(experiment, node.name) });
}

export function drawGraph(experiment, unfolded, room) {
  if (!unfolded.length) return "This experiment has no jobs.";
  const nodes = readable(unfolded);
  const columns = columnsOf(nodes);
  const rows = rowsOf(nodes, columns);
  const count = Math.max(...columns) + 1;
  const pitch = Math.min(230, Math.max(130, room / (count - 0.2)));
  const nodeWidth = pitch * 0.8;
  const at = (i) => ({ x: columns[i] * pitch, y: rows[i] * ROW });
  const size = {
    width: (count - 1) * pitch + nodeWidth + 3,
    height: Math.max(...rows) * ROW + NODE_HEIGHT + 3,
  };

  const edges = edgesOf(nodes, columns).map((edge) => {
    const [from, to] = [at(edge.from), at(edge.to)];
    const [x, y, endY, gap] = [
      from.x + nodeWidth,
      from.y + NODE_HEIGHT / 2,
      to.y + NODE_HEIGHT / 2,
      pitch - nodeWidth,
    ];
    const d = `M${x},${y}H${Math.max(x, to.x - gap)}C${to.x - gap / 3},${y} ${to.x - (2 * gap) / 3},${endY} ${to.x},${endY}`;
    return { ...edge, path: svg("path", { d, class: edge.implied && "implied" }) };
  });
  function light(i) {
    for (const { from, to, path } of edges) path.classList.toggle("lit", from === i || to === i);
  }
  const boxes = nodes.map((node, i) => {
    const jobs = total(node.counts);
    const about = jobs > 1 ? plural(jobs, "job") : node.kind;
    return html(
      "a",
      {
        class: jobs > 1 ? "node many" : "node",
        "data-state": Object.keys(tally(node.counts))[0],
        href: linkOf(experiment, node),
        title: `${node.name}: ${node.kind}${node.axes.length ? `, for each ${node.axes.join(" and ")}` : ""}`,
        style: {
          left: `${at(i).x}px`,
          top: `${at(i).y}px`,
          width: `${nodeWidth}px`,
          height: `${NODE_HEIGHT}px`,
        },
        onpointerenter: () => light(i),
        onpointerleave: () => light(-1),
      },
      html("div", { class: "clip" }, node.name),
      html("div", { class: "clip faint" }, about),
      countsBar(node.counts),
    );
  });
  const style = { width: `${size.width}px`, height: `${size.height}px` };
  return html(
    "div",
    { class: "graph", style },
    svg(
      "svg",
      size,
      edges.map(({ path }) => path),
    ),
    boxes,
  );
}
