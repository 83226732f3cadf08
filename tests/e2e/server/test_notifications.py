"""When messages are sent, and what they say. The channel here is a command."""

import json
import signal

import pytest
from harness import command, emit, eventually, until_exists

from .test_faults import fill, small_disk  # noqa: F401

RECORD = (
    '{ echo "$CAIRN_NOTIFY_EVENT $CAIRN_NOTIFY_EXPERIMENT $CAIRN_NOTIFY_ID"; cat; } > "$T/new"; '
    'mv "$T/new" "$T/message-$(date +%s%N)"'
)


def configure(cairn, **settings):
    cairn.write(".cairn/site.yaml", json.dumps({"notify": {"command": RECORD} | settings}))


def messages(cairn):
    return [path.read_text() for path in sorted(cairn.folder.glob("message-*"))]


def events(cairn):
    return [" ".join(text.split()[:2]) for text in messages(cairn)]


def await_events(cairn, *expected):
    eventually(lambda: len(events(cairn)) >= len(expected), f"the messages {expected}")
    assert events(cairn) == list(expected)


def then_nothing(cairn, *earlier):
    """Messages go out in order, so any further one would come before that of this experiment."""
    cairn("run", cairn.experiment({"last": command("echo last")}, "last"))
    await_events(cairn, *earlier, "ended last")


def fails(message):
    return emit("error", message=message) + "; false"


def test_a_run_tells_of_its_end_before_it_exits(cairn):
    configure(cairn, command=f'sleep 0.5; cairn get score.wer > "$T/asked"; {RECORD}')
    score = command(emit("value", output="wer", value=3.91234), values=["wer"])
    cairn("run", cairn.experiment({"prepare": command("true"), "score": score}))
    [text] = messages(cairn)
    assert "\ne is done after " in text and ": 2 jobs\n" in text
    assert "Values:\n  score: wer 3.912\n\nNext:\n  cairn status --values e/\n" in text
    assert (str(cairn.home) in text, cairn.lines("asked")) == (True, ["3.91234"])
    cairn("run", "e.yaml")
    assert events(cairn) == ["ended e"]


def test_a_script_tells_of_its_end_too(cairn):
    configure(cairn, command=f"sleep 0.5; {RECORD}")
    cairn.python("import cairn; e = cairn.Experiment('e'); e.command('a', run='true'); e.run()")
    assert events(cairn) == ["ended e"]


def test_a_sweep_of_failures_gives_one_message_at_once_and_one_at_the_end(cairn):
    configure(cairn)
    jobs = {
        "slow": command(until_exists("go"), priority=1),
        "odd": command(
            fails("cannot log in with a-secret"), env={"KEY": "a-secret"}, outputs={"out": "out"}
        ),
        "after": command("true", env={"IN": "$odd.out"}),
        "sweep": command("echo a-secret; false", env={"N": "$n"}) | {"for": {"n": [*range(200)]}},
    }
    run = cairn.start("run", cairn.experiment(jobs), "--cpus", 3)
    await_events(cairn, "failing e")
    eventually(lambda: cairn.json("status", "--summary")["counts"].get("failed") == 201)
    cairn.write("go", "")
    assert (run.wait(60), events(cairn)) == (1, ["failing e", "failed e"])
    text = messages(cairn)[1]
    assert ": 201 failed, 1 blocked, 1 done\n" in text
    assert "  odd: an error, " in text and "  sweep[n=0] and 199 more: " in text
    assert "Next:\n  cairn info e/odd\n  cairn retry e/\n" in text
    assert "a-secret" not in text


def test_later_failures_are_told_after_the_quiet_time(cairn):
    configure(cairn, quiet="0.3s", stall="0.2s", events="failing")
    cairn.server(), cairn.worker("--cpus", 3)
    jobs = {name: command(f"{until_exists(name)}; {fails(name)}") for name in "abc"}
    cairn("submit", cairn.experiment(jobs))
    for count, name in enumerate("ab", 1):
        cairn.write(name, "")
        await_events(cairn, *["failing e"] * count)
    assert "2 failed, 1 running" in messages(cairn)[1]
    cairn.write("c", "")
    cairn("wait", status=1)
    configure(cairn, events=["ended"])
    then_nothing(cairn, "failing e", "failing e")


def test_nothing_is_said_of_what_the_user_did(cairn):
    configure(cairn)
    run = cairn.start("run", cairn.experiment({"a": command(until_exists("never"))}))
    eventually(lambda: (cairn.home / "server.json").exists() and cairn.states() == {"a": "running"})
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 1
    cairn("hold", "a")
    cairn.server(), cairn.worker()
    for start, stop in [("release", "cancel"), ("retry", "forget")]:
        cairn(start, "e")
        cairn.await_state("a", "running")
        cairn(stop, "e")
    then_nothing(cairn)


def test_no_end_is_missed_however_fast_the_next_submission_comes(cairn):
    configure(cairn, command=f"{until_exists('go')}; {RECORD}")
    cairn.server(), cairn.worker()
    for number in range(3):
        cairn("run", cairn.experiment({"a": command(f"exit {number}")}), status=min(number, 1))
    cairn("forget", "e")
    cairn.write("go", "")
    then_nothing(cairn, "ended e", "failed e", "failed e")


def test_a_restart_neither_loses_nor_repeats_a_message(cairn):
    configure(cairn, command=f'[ -e "$T/up" ] || {{ echo down; exit 3; }}; {RECORD}')
    cairn("submit", cairn.experiment({"a": command("false"), "b": command(until_exists("go"))}))
    server, _ = cairn.server(), cairn.worker("--cpus", 2)
    cause = "1 message could not be sent by command yet: the command exited with status 3: down"
    eventually(lambda: cause in cairn.says("status"))
    assert cause in cairn.says("doctor", status=1)
    assert "exited with status 3" in server.log.read_text()
    server.kill(), server.wait()

    cairn.write("up", "")
    server = cairn.server()
    await_events(cairn, "failing e")
    eventually(lambda: "could not be sent" not in cairn.says("status"))
    server.kill(), server.wait()
    cairn.write("go", "")
    server = cairn.server()
    await_events(cairn, "failing e", "failed e")
    server.terminate(), server.wait()
    cairn.server()
    then_nothing(cairn, "failing e", "failed e")


def test_a_run_says_what_it_could_not_send_and_the_next_one_sends_it(cairn):
    configure(cairn, command='echo "$CAIRN_NOTIFY_ID" >> "$T/tries"; false')
    said = cairn.says("run", cairn.experiment({"a": command("true")}))
    assert "a message was not sent by command: the command exited with status 1" in said
    configure(cairn)
    assert "not sent" not in cairn.says("run", "e.yaml")
    [text] = messages(cairn)
    assert cairn.lines("tries") == [text.split()[2]] * 3


def test_ctrl_c_ends_the_wait_for_a_receiver(cairn):
    configure(cairn, command='touch "$T/sending"; sleep 600', timeout="1h")
    run = cairn.start("run", cairn.experiment({"a": command("true")}))
    cairn.await_file("sending")
    eventually(lambda: "Results are in" in run.log.read_text())
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 0
    configure(cairn)
    then_nothing(cairn, "ended e")


def test_jobs_that_no_worker_takes_are_told_of_once(cairn):
    configure(cairn, stall="0.3s", quiet="1ms")
    server, _ = cairn.server(), cairn.worker("--cpus", 1)
    queue = {name: command(f"{until_exists('go')}; echo {name}") for name in ("first", "second")}
    cairn("submit", cairn.experiment(queue, "queue"))
    cairn("submit", cairn.experiment({"a": command("true", needs={"labels": ["a100"]})}))
    await_events(cairn, "stalled e")
    [text] = messages(cairn)
    assert "no worker has taken 1 job for 0.3s" in text and "  e/a: " in text and "a100" in text
    assert "cairn why e/a" in text
    cairn.write("go", "")
    await_events(cairn, "stalled e", "ended queue")
    server.terminate(), server.wait()
    cairn.server()
    cairn("run", cairn.experiment({"pause": command("sleep 1")}, "pause"))
    eventually(lambda: "ended pause" in events(cairn))
    assert events(cairn).count("stalled e") == 1


def test_a_full_disk_is_told_of(cairn, small_disk):  # noqa: F811
    small_disk(cairn.home)
    configure(cairn)
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": command(until_exists("go"))}))
    cairn.await_state("a", "running")
    filler = fill(cairn.home)
    cairn.write("go", "")
    [text] = eventually(lambda: messages(cairn))
    assert "its database cannot be written" in text and "No space left" in text
    cairn("backup", "copy.db")
    filler.unlink()
    eventually(lambda: events(cairn)[1:] == ["ended e"])


def test_a_mistake_in_the_file_keeps_the_message_until_it_is_mended(cairn):
    configure(cairn, stall="0.2s", events=["ended"])
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": command(until_exists("go"))}))
    configure(cairn, comand="true")
    cairn.write("go", "")
    eventually(lambda: "did you mean 'command'" in cairn.says("status"))
    configure(cairn)
    cairn("run", cairn.experiment({"b": command("true")}, "next"))
    eventually(lambda: sorted(events(cairn)) == ["ended e", "ended next"])


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("https://chat.invalid/SECRET", "must be a map"),
        ("{https://chat.invalid/SECRET}", "must be a map"),
        ("{webhook: chat.invalid/SECRET}", "must be one URL"),
        ("{webhook: 'https://chat.invalid:x/SECRET'}", "must be one URL"),
        ("{webhook: [https://a.invalid/SECRET, https://b.invalid/]}", "must be one URL"),
        ("{webhook: {url: https://chat.invalid/SECRET}}", "must be text"),
        ("{mail: 'Anna <anna@example.org>'}", "without a name"),
        ("{mail: -oQ/tmp}", "without a name"),
        ('{mail: anna, from: "a@b\\nBcc: c@d"}', "takes one address"),
        ("{command: ''}", "is empty"),
        ("{events: [done]}", "ended, failing, failed, stalled"),
        ("{stall: 30}", "as in 90s"),
    ],
)
def test_a_mistake_is_refused_without_showing_the_url(cairn, text, remedy):
    cairn.write(".cairn/site.yaml", f"notify: {text}")
    said = cairn.says("submit", cairn.experiment({"a": command("true")}), status=2)
    assert "site.yaml:1: " in said and remedy in said and "SECRET" not in said
