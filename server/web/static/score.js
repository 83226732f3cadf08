// The report of a score: its rates, speakers, commonest errors and alignments, with their audio.
import { fetchBlob, fetchText, Refusal } from "./api.js";
import { card, choice, faint, html, replace, row, stack, table } from "./dom.js";
import { remember } from "./route.js";
import { pager, plural, whole } from "./words.js";

const FORMAT = 1;
const PAGE = 25;
const MOST_SPEAKERS = 200;
const WORDS_AT_ONCE = 1000;
const MARKS = { C: "correct", S: "substituted", D: "deleted", I: "inserted" };
const ERRORS = ["confusions", "deletions", "insertions"];

const percent = (rate) => (rate === null ? "–" : `${rate.toFixed(2)}%`);
const errorsOf = ({ marks }) => marks.replaceAll("C", "").length;
const link = (text, onclick) => html("button", { class: "link", onclick }, text);
const scrolling = (...children) => html("div", { class: "scrolling" }, children);

function totals({ total, cer, wer_interval, notes }) {
  const figure = (name, text, detail) =>
    html("div", { class: "figure" }, faint(name), html("strong", {}, text), faint(detail));
  const { length, sentences, wrong_sentences } = total;
  const count = (name, errors) => figure(name, whole(errors), percent((100 * errors) / length));
  return card(
    null,
    row(
      figure("WER", percent(total.wer), `95%: ${wer_interval.map(percent).join(" to ")}`),
      figure("Words", whole(length), `CER ${percent(cer)}`),
      count("Substituted", total.substitutions),
      count("Deleted", total.deletions),
      count("Inserted", total.insertions),
      figure(
        "Wrong sentences",
        percent((100 * wrong_sentences) / sentences),
        `${whole(wrong_sentences)} of ${whole(sentences)}`,
      ),
    ),
    notes.map((note) => html("p", { class: "faint" }, note)),
  );
}

function speakerTable(speakers, show) {
  const worstFirst = Object.entries(speakers).sort(([, a], [, b]) => b.wer - a.wer);
  const line = ([name, counts]) => [
    link(name, () => show({ speaker: name })),
    percent(counts.wer),
    ["length", "substitutions", "deletions", "insertions"].map((key) => whole(counts[key])),
  ];
  return card(
    plural(worstFirst.length, "speaker"),
    scrolling(
      table(
        ["", "WER", "Words", "Sub", "Del", "Ins"],
        worstFirst.slice(0, MOST_SPEAKERS).map((entry) => line(entry).flat()),
      ),
      worstFirst.length > MOST_SPEAKERS && faint(`The worst ${MOST_SPEAKERS} are shown.`),
    ),
  );
}

// The key by which the list of utterances is narrowed to one error. Words hold no space.
const errorKey = (reference, hypothesis) => `${reference || "∅"} → ${hypothesis || "∅"}`;

function errorTable(name, errors, show) {
  const line = ({ reference, hypothesis, count }) => [
    link([reference, hypothesis].filter(Boolean).join(" → "), () =>
      show({ find: errorKey(reference, hypothesis) }),
    ),
    whole(count),
  ];
  return card(
    `Commonest ${name}`,
    scrolling(errors.length ? table(null, errors.map(line)) : faint("None")),
  );
}

function mentions(utterance, find) {
  const { id, marks, reference, hypothesis } = utterance;
  if (find.includes(" → "))
    return [...marks].some(
      (mark, i) => mark !== "C" && errorKey(reference[i], hypothesis[i]) === find,
    );
  const texts = [id, ...[reference, hypothesis].map((words) => words.filter(Boolean).join(" "))];
  return texts.some((text) => text.toLowerCase().includes(find.toLowerCase()));
}

// A recording of an hour is one utterance, so its words come a piece at a time.
function words({ marks, reference, hypothesis }, from = 0) {
  const to = Math.min(marks.length, from + WORDS_AT_ONCE);
  const pair = (mark, i) =>
    html(
      "span",
      { class: "pair", "data-mark": MARKS[mark], title: MARKS[mark] },
      [reference, hypothesis].map((side) => html("bdi", {}, side[from + i] || "–")),
    );
  const more = link(`${whole(marks.length - to)} more`, () =>
    more.replaceWith(...words({ marks, reference, hypothesis }, to)),
  );
  return [...[...marks.slice(from, to)].map(pair), ...(to < marks.length ? [more] : [])];
}

// One player moves from utterance to utterance, so that only one sounds and takes memory.
function player(job) {
  const audio = html("audio", { controls: true });
  return (id) => {
    const place = html("span");
    async function play() {
      try {
        const blob = await fetchBlob(`audio?${new URLSearchParams({ job, utterance: id })}`);
        URL.revokeObjectURL(audio.src);
        audio.src = URL.createObjectURL(blob);
        replace(place, audio);
        // A browser may refuse to start unasked, and then its controls do.
        audio.play().catch(() => {});
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        replace(place, faint(error.message));
      }
    }
    return [html("button", { onclick: play }, "Play"), place];
  };
}

function drawReport(job, head, utterances, params) {
  const state = Object.fromEntries(
    ["find", "speaker", "order", "page"].map((name) => [name, params.get(name) ?? ""]),
  );
  const playButton = player(job);
  const [orders, speaker, pages, list] = [row(), row(), row(), html("div")];
  pages.classList.add("push");
  const search = html("input", {
    type: "search",
    placeholder: "Find words or an id",
    oninput: () => show({ find: search.value }),
  });
  const entry = (utterance) =>
    html(
      "div",
      { class: "utterance" },
      row(
        html("code", {}, utterance.id),
        faint(utterance.speaker),
        faint(plural(utterance.errors, "error")),
        utterance.has_audio && playButton(utterance.id),
      ),
      html("div", { class: "pairs" }, words(utterance)),
    );

  function draw() {
    const find = state.find.trim();
    const chosen = utterances.filter(
      (one) => (!state.speaker || one.speaker === state.speaker) && (!find || mentions(one, find)),
    );
    if (!state.order) chosen.sort((a, b) => b.errors - a.errors);
    const last = Math.max(0, Math.ceil(chosen.length / PAGE) - 1);
    const page = Math.min(last, Math.max(0, parseInt(state.page, 10) || 0));
    search.value = state.find;
    replace(
      speaker,
      state.speaker &&
        html("button", { onclick: () => show({ speaker: "" }) }, `${state.speaker} ✕`),
    );
    replace(
      pages,
      pager(page, PAGE, chosen.length, (to) => show({ page: to })),
    );
    replace(
      list,
      chosen.length ? chosen.slice(page * PAGE, (page + 1) * PAGE).map(entry) : "Nothing matches.",
    );
  }

  function show(changes) {
    remember(Object.assign(state, { page: "" }, changes));
    draw();
  }

  const ORDERS = [
    ["", "most errors first"],
    ["reference", "as in the reference"],
  ];
  replace(
    orders,
    choice("Order", ORDERS, state.order, (order) => show({ order })),
  );
  draw();
  return [
    totals(head),
    html(
      "div",
      { class: "breakdown" },
      speakerTable(head.speakers, show),
      ERRORS.map((name) => errorTable(name, head[name], show)),
    ),
    card("Alignments, with the reference above", row(search, orders, speaker, pages), list),
  ];
}

// `refresh` takes the job's details. The panel stays empty for a job that scores nothing.
export function scorePanel(job, params) {
  const element = stack();
  let shown;
  async function refresh({ outputs }) {
    const output = outputs.find(({ name, removed }) => name === "word_alignments" && !removed);
    if (output?.digest === shown) return;
    let parts = [];
    try {
      if (output) parts = await load();
    } catch (error) {
      if (error.status !== 400) throw error;
      parts = card(null, error.message);
    }
    shown = output?.digest;
    replace(element, parts);
  }
  async function load() {
    const text = await fetchText(`word-alignments?${new URLSearchParams({ job })}`);
    const [first, ...lines] = text.trimEnd().split("\n");
    // A user's own job may have an output of this name.
    if (!first.includes(`"format":${FORMAT},`) || !first.includes('"wer_interval":')) return [];
    const utterances = lines.map((line) => JSON.parse(line));
    for (const utterance of utterances) utterance.errors = errorsOf(utterance);
    return drawReport(job, JSON.parse(first), utterances, params);
  }
  return { element, refresh };
}
