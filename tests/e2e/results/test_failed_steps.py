"""A job is done only if all of it succeeded, with the bytes that it was given and that it gave."""

import os
import random
import shutil
import signal
import subprocess
import sys

import pytest
from harness import bare, command, emit, eventually, until_exists

PYTHON_WRITER = f"{sys.executable} -c 'for i in range(10**6): print(i)'"

FAILING = [
    "cat missing\necho finished",
    "false; echo finished",
    "false | true",
    "true | exit 3 | cat",
    "sh -c 'echo first; kill -9 $$' | cat",
    f"{sys.executable} -c 'raise SystemExit(1)' | head -1",
    "cd missing && true\necho finished",
    "for i in 1 2; do cat missing && true; done; echo finished",
    "true && { false; true; }; echo finished",
    "f() { false; true; }; f; echo finished",
    "(false; true); echo finished",
    'echo "$(cat missing)"',
    "echo `cat missing`",
    "export X=$(cat missing)",
    "for i in $(cat missing); do :; done",
    "cat <(cat missing)",
    "cat <<END\n$(cat missing)\nEND",
    "false & true & wait",
    "(exit 3) & (true) & wait; echo finished",
    "false & a=$!; true & wait $a $!",
    "false & sleep 0.5",
    "false & sleep 0.5; exit 0",
    "trap 'echo mine' ERR; echo $(cat missing)",
    "for i in 07 08; do echo $((i + 1)); done\necho finished",
    "sh -c 'kill $$' & wait",
    "sh -c 'kill -PIPE $$' > file; echo finished",
    "seq 1000000 | tee copy | head -1",
]

# With what each prints.
SUCCEEDING = {
    "seq 1000000 | sort | head -1": "1",
    "yes | cat | head -1 && echo more": "y\nmore",
    'x=$(seq 1000000 | head -1); echo "$x"': "1",
    "if yes | grep -q y; then echo found; fi": "found",
    "while true; do echo a; done | head -1": "a",
    "while true; do seq 3; done | head -1": "1",
    "head -1 <(yes)": "y",
    f"{PYTHON_WRITER} 2> /dev/null | head -1": "0",
    "false || echo other": "other",
    "echo a | grep b | wc -l || true": "0",
    "false && echo no || echo yes": "yes",
    "[ -f missing ] && echo no\necho yes": "yes",
    "for i in 1 2; do cat missing 2> /dev/null && break; done; echo $i": "2",
    "if cat missing 2> /dev/null && true; then echo no; else echo yes; fi": "yes",
    "clean=false; $clean && echo no; echo yes": "yes",
    "#!/usr/bin/env bash\necho {1..3}": "1 2 3",
    "f() { true && exit; }; export -f f; bash -c f; (exit 0); echo over; exit": "over",
    "x=$(false) || x=other; echo $x": "other",
    "set +e; false; echo $(echo $?)": "1",
    "false & wait $! || echo handled": "handled",
    "sleep 100 & kill $!; wait; echo over": "over",
    "sleep 100 & kill -9 $!; wait $! 2> /dev/null; echo over": "over",
    "f() { true && echo $(echo $1); }; export -f f; bash -c 'f inner'": "inner",
    "cat <<'END'\na && b; $(c) & d\nEND": "a && b; $(c) & d",
    "cat <<END\nnever && closed; &": "never && closed; &",
    "echo $((1 && 2)) $((3 & 1)) $# $0 # it's && over": "1 1 0 sh",
}


def run_each(cairn, scripts):
    jobs = {f"j{n}": command(script) for n, script in enumerate(scripts)}
    cairn("run", cairn.experiment(jobs), status=None)
    return dict(zip(scripts, jobs, strict=True))


def test_any_step_that_fails_fails_the_job(cairn):
    names = run_each(cairn, FAILING)
    states = cairn.states()
    assert [script for script, name in names.items() if states[name] != "failed"] == []
    assert "line 1 of run failed with exit status 1" in cairn.says("logs", "j0")


def test_what_is_no_failure(cairn):
    names = run_each(cairn, SUCCEEDING)
    states = cairn.states()
    assert [script for script, name in names.items() if states[name] != "done"] == []
    for script, name in names.items():
        assert cairn("logs", name).stdout.strip().endswith(SUCCEEDING[script]), script


def random_script(rng, depth=0):
    """Every step succeeds, and its text is full of what means something elsewhere."""

    def inner():
        return random_script(rng, depth + 1)

    def word():
        plain = ["'a && b; c & d'", '"x; y && (z)"', "a\\;b", "'#'", "${u:-'a;b'}", "$((2 & 3))"]
        plain += ["{a,b}", "'$(no)'", '"\\$(no)"', "'a\\tb'", '"it\'s"', "a#b", "`echo q`"]
        nested = depth < 3 and rng.random() < 0.2
        return f'"$( {inner()}\n)"' if nested else rng.choice(plain)

    def step():
        forms = [lambda: f"echo {word()} {word()}"] * 4
        if depth < 3:
            forms += [
                lambda: f"{{ {inner()}\n}}",
                lambda: f"( {inner()}\n)",
                lambda: f"if true && true; then {inner()}\nfi",
                lambda: f"for i in 1 done; do {inner()}\ndone",
                lambda: f"case b in a|done) false;; (b) true && {inner()}\n;; esac",
                lambda: f"{{ cat <<E{depth}\nit's $(echo a && echo b) && c;\nE{depth}\n}}",
                lambda: f"{{ echo {word()} 2>&1 & wait; }}",
            ]
        return rng.choice(forms)()

    joints = [" && ", "; ", "\n", " &&\n", " | cat; ", " # it's && (\n", " \\\n && "]
    return "".join(step() + rng.choice(joints) for _ in range(rng.randrange(3))) + step()


def test_a_script_that_succeeds_prints_what_it_does_under_sh(cairn):
    scripts = list(dict.fromkeys(random_script(random.Random(seed)) for seed in range(150)))
    jobs = {
        f"j{n}": command(f"exec > out\n{script}", outputs={"out": "out"})
        for n, script in enumerate(scripts)
    }
    cairn("run", cairn.experiment(jobs))
    for n, script in enumerate(scripts):
        expected = subprocess.check_output(["/bin/sh", "-c", script], text=True)
        assert (cairn.home / f"results/e/j{n}/out").read_text() == expected, script


def test_what_is_left_running_may_finish_an_output_but_is_never_cut_short(cairn):
    count = "for i in 1 2 3 4 5; do echo $i; sleep 0.2; done"
    scripts = {
        "open": f"({count}) > out &",
        "appends": "touch out; (sleep 1; echo late >> out) &",
        "server": "echo whole > out; setsid sleep 1000 > unimportant &",
        "endless": "(while true; do echo more >> out; sleep 0.1; done) &",
        "holds": "sleep 1000 > out &",
        "computes": "mkdir out; (while true; do :; done) &",
        "crashes": "sh -c 'echo half; sleep 1; exit 1' > out &",
    }
    jobs = {name: command(script, outputs={"out": "out"}) for name, script in scripts.items()}
    cairn.server(), cairn.worker("--cpus", len(jobs), "--grace", "4s")
    cairn("run", cairn.experiment(jobs), status=1)
    assert cairn.get("open.out").split() == list("12345")
    assert (cairn.get("appends.out"), cairn.get("server.out")) == ("late", "whole")
    details = {name: job["detail"] for name, job in cairn.jobs().items()}
    for name in ("endless", "holds", "computes"):
        assert "was still making the output 'out'" in details[name]
    assert "failed while making the output 'out'" in details["crashes"]


PUBLISHER = """
import os
from cairn import job

def rewrite():
    for epoch in range(1, 6):
        with open("last", "w") as file:
            print(epoch, file=file)
        job.publish(f"parts.{epoch}", "last")
    os.remove("last")

def keep_open():
    with open("last", "w") as file:
        for epoch in range(1, 6):
            file.seek(0)
            print(epoch, file=file, flush=True)
            job.publish(f"parts.{epoch}", "last")
"""


def test_a_part_has_the_bytes_that_it_had_when_it_was_published(cairn):
    def loop(write, path):
        publish = emit("publish", output="parts.$i", path=path)
        return command(f"for i in 1 2 3 4 5; do {write}; {publish}; done", parts=["parts"])

    cairn.write("publisher.py", PUBLISHER)
    function = {"function": "publisher.rewrite", "parts": ["parts"]}
    jobs = {
        "overwritten": loop("echo $i > last", "last"),
        "renamed": loop("echo $i > new; mv new last", "$PWD/last"),
        "folder": loop("rm -rf d; mkdir -p d/e; (cd d/e; echo $i > last)", "d"),
        "linked": loop("echo $i > $i.pt; ln -sf $i.pt latest", "latest"),
        "open": {
            "kind": "function",
            "with": function | {"function": "publisher.keep_open"},
            "code": ["publisher.py"],
        },
        "function": {"kind": "function", "with": function, "code": ["publisher.py"]},
    }
    cairn("run", cairn.experiment(jobs))
    for name in jobs:
        paths = [cairn.path(f"{name}.parts.{i}") for i in range(1, 6)]
        texts = [(path / "e/last" if path.is_dir() else path).read_text() for path in paths]
        assert "".join(texts).split() == list("12345"), name


def test_a_part_that_is_written_behind_the_hooks_back_fails_the_job(cairn):
    publish = emit("publish", output="parts.1", path="last")
    cairn.write("unhooked.sh", f"echo a > last; {publish}; sleep 0.1; echo b > last")
    run = f"touch $T/began; {until_exists('go')}; LD_PRELOAD= sh $T/unhooked.sh"
    cairn.server()
    worker = cairn.worker()
    job = command(run + "; LD_PRELOAD= touch $T/ended", parts=["parts"])
    cairn("submit", cairn.experiment({"job": job}))
    cairn.await_file("began")
    worker.send_signal(signal.SIGSTOP)  # Stopped, it cannot copy the part in time.
    cairn.write("go", "")
    cairn.await_file("ended")
    worker.send_signal(signal.SIGCONT)
    cairn.await_state("job", "failed")
    assert "last was written after it was published" in cairn.jobs()["job"]["detail"]


def test_a_suspended_worker_holds_a_job_back_only_from_changing_a_file(cairn):
    steps = ["touch $T/began", until_exists("go"), "echo a > last"]
    steps += [emit("publish", output="parts.1", path="last"), "touch $T/published"]
    steps += ["echo b > last", emit("progress", done=1)]
    cairn.server()
    worker = cairn.worker()
    cairn("submit", cairn.experiment({"job": command("; ".join(steps), parts=["parts"])}))
    cairn.await_file("began")
    worker.send_signal(signal.SIGSTOP)
    cairn.write("go", "")
    cairn.await_file("published")
    worker.send_signal(signal.SIGCONT)
    cairn("wait")
    assert cairn.get("job.parts.1") == "a"


def rewrite(folder):
    (folder / "file").write_text("other")
    (folder / "file").write_text("main")


def restore_with_its_time(folder):
    shutil.copy2(folder / "file", folder.parent / "backup")
    (folder / "file").write_text("else")
    shutil.copy2(folder.parent / "backup", folder / "file")


def add_and_remove(folder):
    (folder / "extra").write_text("other")
    (folder / "extra").unlink()


def leave_as_it_is(folder):
    (folder / "file").chmod(0o640)
    os.link(folder / "file", folder.parent / "second-name")
    (folder / "__pycache__").mkdir()


@pytest.mark.parametrize("change", [rewrite, restore_with_its_time, add_and_remove, leave_as_it_is])
def test_an_input_that_was_changed_and_put_back_fails_the_job(cairn, change):
    folder = cairn.write("data/file", "main").parent
    run = f'touch $T/began; {until_exists("end")}; cp "$DATA/file" out'
    job = command(run, env={"DATA": "$data"}, outputs={"out": "out"})
    file = cairn.experiment({"copy": job}, inputs={"data": "data"})
    running = cairn.start("run", file)
    cairn.await_file("began")
    change(folder)
    cairn.write("end", "")
    assert running.wait(60) == (change is not leave_as_it_is)
    if change is not leave_as_it_is:
        assert "was changed while the job ran" in cairn.jobs()["copy"]["detail"]
        cairn("run", file)
    assert cairn.get("copy.out") == "main"


def test_a_second_run_keeps_its_own_environment(cairn):
    shells = {}
    for name in ("first", "second", "python"):
        cairn.write(f"{name}/tool", f"#!/bin/sh\necho {name} ${{ONLY_FIRST-unset}}\n").chmod(0o755)
        shells[name] = {"PATH": f"{cairn.folder / name}:{cairn.env['PATH']}"}
    waiting = command(f"touch $T/began; {until_exists('end')}; tool > out", outputs={"out": "out"})
    first = cairn.experiment({"waiting": waiting}, name="first")
    running = cairn.start("run", first, "--cpus", 2, env=shells["first"] | {"ONLY_FIRST": "set"})
    cairn.await_file("began")
    second = cairn.experiment({"guest": command("tool > out", outputs={"out": "out"})})
    cairn("run", second, env=shells["second"] | {"SECRET": "not-for-the-disk"})
    script = "import cairn; e = cairn.Experiment('p')\n"
    script += "e.command('python', run='tool > p', outputs={'out': 'p'}); e.run()"
    cairn.python(script, env=shells["python"])
    cairn.write("end", "")
    eventually(lambda: running.poll() is not None)
    outputs = [cairn.get(f"{job}.out") for job in ("waiting", "guest", "python")]
    assert outputs == ["first set", "second unset", "python unset"]
    stored = [path.read_bytes() for path in cairn.home.rglob("*") if path.is_file()]
    assert not any(b"not-for-the-disk" in data for data in stored)


def test_a_job_cannot_spoil_its_resume_state(cairn):
    run = f"""case $CAIRN_ATTEMPT in
    1) mkdir state; echo good > state/file; {emit("resume", path="state")}; exit 1;;
    2) rm "$CAIRN_RESUME/file"; echo bad > "$CAIRN_RESUME/file"; exit 1;;
    3) cp "$CAIRN_RESUME/file" out;;
    esac"""
    cairn("run", cairn.experiment({"job": command(run, outputs={"out": "out"}, retries=2)}))
    assert cairn.get("job.out") == "good"
    assert not list(cairn.home.glob("store/*/*/*.resume"))


def test_a_broken_line_does_not_leave_an_earlier_value_standing(cairn):
    run = "; ".join(emit("value", output="wer", value=bare(text)) for text in ("9", ".5"))
    file = cairn.experiment({"job": command(run, values=["wer"])})
    assert "without reporting the value 'wer'" in cairn.says("run", file, status=1)


def test_a_function_cannot_miss_a_variable_that_its_recipe_sets(cairn):
    recipe = """import os, cairn
os.environ["RATE"] = "0.5"
@cairn.function
def fit():
    return os.environ.get("RATE", "0.1")
cairn.Experiment().add(fit())
"""
    said = cairn.says("run", cairn.write("recipe.py", recipe), status=2)
    assert "reads the environment variable RATE" in said
