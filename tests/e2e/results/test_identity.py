"""What makes a job run again, and what does not (docs/writing/ids.md)."""

import hashlib
import json
import os
import shutil

import pytest
from harness import command, emit, until_exists

LOG = 'echo "$NAME" >> "$T/ran"; '


def pipeline(cairn, first="first", **settings):
    jobs = {
        first: command(
            LOG + 'cat "$IN" > out',
            env={"NAME": "first", "IN": "$words"},
            outputs={"out": "out"},
            **settings,
        ),
        "second": command(
            LOG + 'wc -c < "$IN" > out',
            env={"NAME": "second", "IN": f"${first}.out"},
            outputs={"out": "out"},
        ),
        "apart": command(LOG + "true", env={"NAME": "apart"}),
    }
    return cairn.experiment(jobs, inputs={"words": {"path": "words.txt"}})


def ran(cairn):
    names = sorted(cairn.lines("ran"))
    (cairn.folder / "ran").unlink(missing_ok=True)
    return names


@pytest.fixture
def finished(cairn):
    cairn.write("words.txt", "one two\n")
    cairn("run", pipeline(cairn))
    assert ran(cairn) == ["apart", "first", "second"]
    return cairn


def test_names_resources_paths_and_times_do_not_count(finished):
    cairn = finished
    cairn("run", pipeline(cairn))
    cairn("run", pipeline(cairn, first="renamed"))
    cairn("run", pipeline(cairn, needs={"cpu": 2, "mem": "1G", "time": "1h"}, retries=3))
    os.utime(cairn.folder / "words.txt")
    cairn("run", pipeline(cairn))
    shutil.move(cairn.folder / "words.txt", cairn.folder / "moved.txt")
    cairn("run", pipeline(cairn), "--set", "inputs.words.path=moved.txt", "--set", "name=other")
    assert ran(cairn) == []
    assert cairn.get("other/second.out") == "8"
    assert (cairn.home / "results/other/second/out").read_text() == "8\n"


def test_one_byte_reruns_exactly_what_depends_on_it(finished):
    cairn = finished
    words = cairn.folder / "words.txt"
    before = words.stat()
    words.write_text("one twO\n")
    os.utime(words, ns=(before.st_atime_ns, before.st_mtime_ns))
    plan = {job["name"]: job for job in cairn.json("plan", pipeline(cairn))["jobs"]}
    assert [plan[name]["state"] for name in ("first", "second", "apart")] == ["new", "new", "done"]
    assert plan["first"]["detail"] == "with.env.IN: the input's content changed"
    assert plan["second"]["detail"] == "with.env.IN: $first.out is another job now"
    cairn("run", pipeline(cairn))
    assert ran(cairn) == ["first", "second"]
    assert (cairn.home / "results/e/first/out").read_text() == "one twO\n"

    words.write_text("one two\n")
    cairn("run", pipeline(cairn))
    assert ran(cairn) == []
    assert (cairn.home / "results/e/first/out").read_text() == "one two\n"


def test_salt_makes_a_distinct_job(finished):
    finished("run", pipeline(finished, salt="again"))
    assert ran(finished) == ["first", "second"]


def test_provenance_is_plain_json_that_proves_the_id(finished):
    record = json.loads((finished.home / "results/e/second/provenance.json").read_text())
    first = finished.jobs()["first"]["id"]
    assert hashlib.sha256(record["canonical_form"].encode()).hexdigest() == record["id"]
    assert record["params"]["env"]["IN"] == "$first.out"
    digest = hashlib.sha256(b"one two\n").hexdigest()
    assert record["consumed"] == [
        {"job": first, "name": "first", "output": "out", "digest": digest}
    ]


def test_deleted_result_links_come_back(finished):
    shutil.rmtree(finished.home / "results")
    finished("run", pipeline(finished))
    assert (finished.home / "results/e/second/out").read_text() == "8\n"
    assert ran(finished) == []


def test_a_declared_id_stands_in_for_content(cairn):
    def run(version):
        jobs = {"a": command(LOG + "true", env={"NAME": "a", "IN": "$big"})}
        cairn("run", cairn.experiment(jobs, inputs={"big": {"path": "big", "id": version}}))
        return ran(cairn)

    cairn.write("big/part", "1")
    assert run("v1") == ["a"]
    cairn.write("big/part", "2")
    assert run("v1") == []
    assert run("v2") == ["a"]


def test_a_manifest_counts_with_the_files_it_lists(cairn):
    cairn.write("a.wav", "1")
    cairn.write("list.jsonl", '{"id": "a", "audio": "a.wav", "text": "a"}\n')
    jobs = {"a": command(LOG + "true", env={"NAME": "a", "IN": "$list"})}
    file = cairn.experiment(jobs, inputs={"list": {"path": "list.jsonl", "manifest": True}})
    cairn("run", file)
    cairn.write("a.wav", "2")
    cairn("run", file)
    assert ran(cairn) == ["a", "a"]


def test_an_input_that_changed_after_submit_fails_its_job(cairn):
    cairn.write("words.txt", "one two\n")
    cairn.server()
    cairn("submit", pipeline(cairn, retries=2))
    cairn.write("words.txt", "one twO\n")
    cairn.worker()
    assert "words.txt has changed since it was submitted" in cairn.says("wait", status=1)
    assert cairn.states() == {"first": "failed", "second": "blocked", "apart": "done"}
    assert ran(cairn) == ["apart"]


def test_an_input_that_changes_while_its_job_runs_fails_it(cairn):
    cairn.write("words.txt", "one")
    job = command(f'touch "$T/started"; {until_exists("go")}', env={"IN": "$words"})
    run = cairn.start("run", cairn.experiment({"a": job}, inputs={"words": {"path": "words.txt"}}))
    cairn.await_file("started")
    cairn.write("words.txt", "two")
    cairn.write("go", "")
    assert run.wait(60) == 1
    assert "has changed" in cairn.jobs()["a"]["detail"]


def with_code(cairn, **more):
    run = LOG + 'python -c "import tools.say" > out; cat "$CAIRN_CODE/tools/say.py" > source'
    outputs = {"out": "out", "source": "source"}
    job = command(run, env={"NAME": "a"}, outputs=outputs, code=["tools"], **more)
    return cairn.experiment({"a": job})


def test_code_is_copied_at_submit_and_counts_by_content(cairn):
    cairn.write("tools/say.py", "print('one')\n")
    cairn.server()
    cairn("submit", with_code(cairn))
    cairn.write("tools/say.py", "print('two')\n")
    cairn.worker()
    cairn("wait")
    assert cairn.get("a.out") == "one"
    cairn.write("tools/__pycache__/say.pyc", "noise")
    cairn("run", with_code(cairn))
    assert cairn.get("a.out") == "two"
    (cairn.folder / "tools/__pycache__/say.pyc").unlink()
    cairn("run", with_code(cairn))
    assert ran(cairn) == ["a", "a"]


def test_a_version_counts_in_place_of_code(cairn):
    cairn.write("tools/say.py", "print('typo')\n")
    cairn("run", with_code(cairn, version=1))
    cairn.write("tools/say.py", "print('fixed')\n")
    assert "its version has not" in cairn.says("plan", with_code(cairn, version=1))
    cairn("run", with_code(cairn, version=1))
    assert cairn.get("a.out") == "typo"

    cairn("rerun", "a")
    cairn("run", with_code(cairn, version=1))
    assert cairn.get("a.out") == "fixed"
    attempts = json.loads((cairn.home / "results/e/a/provenance.json").read_text())["attempts"]
    assert len({attempt["code"] for attempt in attempts}) == 2

    cairn("run", with_code(cairn, version=2))
    assert ran(cairn) == ["a", "a", "a"]


def test_code_can_be_made_executable_afterwards(cairn):
    script = cairn.write("go.sh", "#!/bin/sh\n")
    file = cairn.experiment({"a": command('"$CAIRN_CODE/go.sh"', code=["go.sh"])})
    cairn("run", file, status=1)
    script.chmod(0o755)
    cairn("run", file)


def test_nothing_is_kept_that_was_made_from_a_changed_input(cairn):
    cairn.write("words.txt", "good")
    steps = ['touch "$T/started"', until_exists("go"), 'cat "${CAIRN_RESUME:-$IN}" > part']
    steps += [emit("publish", output="parts.1", path="part"), emit("resume", path="part")]
    job = command("; ".join(steps), env={"IN": "$words"}, parts=["parts"])
    file = cairn.experiment({"a": job}, inputs={"words": {"path": "words.txt"}})
    run = cairn.start("run", file)
    cairn.await_file("started")
    cairn.write("words.txt", "bad")
    cairn.write("go", "")
    assert run.wait(60) == 1
    cairn("get", "a.parts.1", status=1)
    cairn.write("words.txt", "good")
    cairn("run", file)
    assert cairn.get("a.parts.1") == "good"


def test_names_that_are_gone_leave_results_with_a_note(finished):
    assert "leaves 3 of its finished jobs" in finished.says(
        "run", finished.experiment({"x": command(":")})
    )
    assert os.listdir(finished.home / "results/e") == ["x"]
    assert finished.get("second.out") == "8"
