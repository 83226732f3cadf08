// The end of a job's log, as it grows.
import { callIfReady } from "./api.js";
import { card, choice, faint, html, row, section } from "./dom.js";
import { go } from "./route.js";

const TAIL_LINES = 2000;
const MOST_CHARACTERS = 400_000;

// As a terminal would leave it: without colour codes, and with only the last state of a progress bar.
function plain(text) {
  return text
    .replace(/\p{Cc}\[[0-9;?]*[A-Za-z]/gu, "")
    .split("\n")
    .map((line) => line.replace(/\r$/, "").split("\r").at(-1))
    .join("\n");
}

export function logPanel(job, params) {
  const attempt = params.get("attempt") ?? "";
  const rank = params.get("rank") ?? "";
  const screen = html("pre", { class: "log", tabindex: 0 });
  const head = section(
    (numbers, ranks) => [
      html("h2", {}, "Log"),
      numbers.length > 1 &&
        choice("Attempt", [["", "latest"], ...numbers.map((n) => [n, n])], attempt, (to) =>
          go({ attempt: to }),
        ),
      ranks > 1 &&
        choice(
          "Rank",
          [["", "first to fail, or 0"], ...Array.from({ length: ranks }, (_, n) => [n, n])],
          rank,
          (to) => go({ rank: to }),
        ),
    ],
    row(),
  );
  const element = card(null, head, screen);
  element.hidden = true;
  let read = null; // Which log, how far, and what it has said.

  function draw() {
    const following = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 30;
    screen.replaceChildren(read.text ? plain(read.text) : faint("It has printed nothing."));
    if (following) screen.scrollTop = screen.scrollHeight;
  }

  async function refresh({ attempts, ranks }) {
    const shown = attempts.find(({ number }) => number === Number(attempt)) ?? attempts.at(-1);
    const source = {
      job,
      attempt: shown?.number ?? 0,
      rank: rank ? Number(rank) : (shown?.failed_rank ?? 0),
    };
    const fresh = read?.source !== JSON.stringify(source) || read.behind;
    const piece = await callIfReady("ReadLog", {
      ...source,
      ...(fresh ? { tail_lines: TAIL_LINES } : { offset: read.offset }),
    });
    element.hidden = Boolean(piece.missing);
    if (piece.missing) return;
    head.show(
      attempts.map(({ number }) => number),
      ranks,
    );
    if (fresh) read = { source: JSON.stringify(source), text: "", decoder: new TextDecoder() };
    const bytes = Uint8Array.from(atob(piece.data), (character) => character.charCodeAt(0));
    read.text = (read.text + read.decoder.decode(bytes, { stream: true })).slice(-MOST_CHARACTERS);
    read.offset = piece.end_offset;
    // A job that prints faster than this reads is caught up with at its end.
    read.behind = bytes.length > MOST_CHARACTERS && !fresh;
    if (fresh || bytes.length) draw();
  }

  return { element, refresh };
}
