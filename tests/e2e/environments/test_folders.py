"""Jobs in virtual and conda environments, and what provenance records of any Python."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, command, emit, until_exists

from .making import PYTHON, VERSION, install, make_conda, make_venv

SHOW = "python -c 'import mine; print(mine.version)' > out"


def showing(**job):
    return command(SHOW, outputs={"out": "out"}, **job)


def ids(cairn, *arguments):
    return {job["name"]: job["id"] for job in cairn.json("plan", *arguments)["jobs"]}


def test_each_job_runs_in_its_own_and_diff_shows_the_packages(cairn):
    old = make_venv(cairn.folder / "old", mine="1.0", same="3")
    make_venv(cairn.folder / "new env", mine="2.0", same="3", More_Than="4")
    jobs = {
        "default": showing(),
        "swept": showing(environment="$env", **{"for": {"env": {"a": "old", "b": "new env"}}}),
        "none": command('echo "${VIRTUAL_ENV:-none}" > out', outputs={"out": "out"}),
        "pick": {"kind": "select", "with": {"metric": ["$default.out"]}},
    }
    jobs["none"]["environment"] = "none"
    cairn.env.pop("VIRTUAL_ENV", None)
    cairn("run", cairn.experiment(jobs, environment="old"))
    found = [cairn.get(f"{job}.out") for job in ("default", "swept[env=b]", "none")]
    assert found == ["1.0", "2.0", "none"]
    assert cairn.jobs()["default"]["id"] == cairn.jobs()["swept[env=a]"]["id"]
    assert "environment" not in cairn.json("info", "pick")["canonical_form"]

    differences = cairn.json("diff", "default", "swept[env=b]")["differences"]
    by_field = {d["field"]: (d["first"], d["second"]) for d in differences}
    assert by_field["python.packages.mine"] == ('"1.0"', '"2.0"')
    assert by_field["python.packages.more-than"] == ("", '"4"')
    assert "python.packages.same" not in by_field and "environment" in by_field
    assert all(d["hashed"] != d["field"].endswith("(path)") for d in differences)

    provenance = json.loads((cairn.home / "results/e/default/provenance.json").read_text())
    software = provenance["attempts"][0]["software"]
    assert (software["type"], software["path"]) == ("venv", str(old))
    assert software["pythons"] == [
        {
            "interpreter": f"{old}/bin/python",
            "version": VERSION,
            "packages": {"mine": "1.0", "same": "3"},
        }
    ]
    # As docs/writing/ids.md spells it. Ids depend on it, so it must never change.
    listed = f"python||{VERSION}|package|mine|1.0|package|same|3|".replace("|", "\0")
    assert software["digest"] == hashlib.sha256(listed.encode()).hexdigest()
    assert json.loads(provenance["canonical_form"])["environment"] == software["digest"][:16]
    assert f"{VERSION} at {old}/bin/python, with 2 packages" in cairn.says("info", "default")

    for file in cairn.home.glob("cairn.db*"):
        file.unlink()
    cairn("submit", "e.yaml")
    found_again = cairn.json("info", "default")
    assert (found_again["attempts"], found_again["software"]["pythons"]) == (
        [],
        software["pythons"],
    )


def test_content_counts_and_the_place_does_not(cairn):
    here = make_venv(cairn.folder / "here", mine="1.0")
    make_venv(cairn.folder / "there", mine="1.0")
    file = cairn.experiment({"a": showing()})
    plain = ids(cairn, file)
    first = ids(cairn, file, "--set", "environment=here")
    assert first != plain
    assert ids(cairn, file, "--set", "jobs.a.environment=there") == first
    assert (
        ids(cairn, file, "--set", "environment=here", "--set", "jobs.a.environment=none") == plain
    )

    def from_folder(digest, where):
        record = install(here, "mine", "1.0", {"url": f"file:///{where}", "dir_info": {}})
        (here / "bin/x").write_text(f"#!/{where}/bin/python\nimport mine\n")
        lines = f"mine.py,sha256={digest},9\n../../../bin/x,sha256={where},9\n"
        (record / "RECORD").write_text(lines)

    changes = [
        lambda: install(here, "mine", "1.0", {"vcs_info": {"commit_id": "a" * 40}}),
        lambda: install(here, "mine", "1.0", {"vcs_info": {"commit_id": "b" * 40}}),
        lambda: from_folder("first", "a"),
        lambda: from_folder("second", "a"),
    ]
    seen = [first]
    for change in changes:
        change()
        seen.append(ids(cairn, file, "--set", "environment=here"))
    assert len({one["a"] for one in seen}) == len(seen)
    from_folder("second", "elsewhere")
    assert ids(cairn, file, "--set", "environment=here") == seen[-1]


def test_a_result_stays_when_its_environment_is_made_again_elsewhere(cairn):
    folder = make_venv(cairn.folder / "env", mine="1.0")
    cairn("run", cairn.experiment({"a": showing()}, environment="env"))
    shutil.rmtree(folder)
    make_venv(cairn.folder / "again", mine="1.0")
    [job] = cairn.json("plan", "e.yaml", "--set", "environment=again")["jobs"]
    assert (job["state"], job["stale"]) == ("done", False)


def test_a_change_makes_a_new_job_unless_the_earlier_digest_is_its_id(cairn):
    folder = make_venv(cairn.folder / "env", mine="1.0")
    file = cairn.experiment({"a": showing()}, environment="env")
    cairn("run", file)
    install(folder, "mine", "2.0")
    [job] = cairn.json("plan", file)["jobs"]
    assert job["state"] == "new"
    earlier = re.fullmatch(r'environment: "(\w{16})" -> "\w{16}"', job["detail"])[1]
    kept = cairn.says("run", file, "--set", f"environment.id={earlier}")
    assert "the environment of a has changed but its id has not: its result stays" in kept
    assert cairn.get("a.out") == "1.0"
    cairn("run", file)
    assert cairn.get("a.out") == "2.0"


def test_a_change_before_or_during_the_job(cairn):
    folders = {name: make_venv(cairn.folder / name, mine="1.0") for name in "abcd"}
    waits = f'touch "$T/started-$N"; {until_exists("go")}; {SHOW}'
    jobs = {
        "early": showing(environment="a"),
        "pinned": showing(environment={"path": "b", "id": "v1"}),
        "replaced": command(waits, env={"N": 1}, outputs={"out": "out"}, environment="c"),
        "added": command(waits, env={"N": 2}, outputs={"out": "out"}, environment="d"),
    }
    cairn.server()
    cairn("submit", cairn.experiment(jobs))
    install(folders["a"], "other", "1")
    install(folders["b"], "mine", "2.0")
    cairn.worker("--cpus", 4)
    cairn.await_file("started-1")
    cairn.await_file("started-2")
    install(folders["c"], "mine", "2.0")
    install(folders["d"], "other", "1")
    cairn.write("go", "")
    cairn("wait", status=1)
    found = cairn.jobs()
    assert "has changed since it was submitted" in found["early"]["detail"]
    assert "mine went from 1.0 to 2.0" in found["replaced"]["detail"]
    assert [found[name]["state"] for name in ("pinned", "added")] == ["done", "done"]
    assert cairn.json("info", "pinned")["software"]["pythons"][0]["packages"] == {"mine": "2.0"}


def test_nothing_of_the_workers_python_leaks_in(cairn):
    folder = make_venv(cairn.folder / "env", mine="1.0")
    outer = make_venv(cairn.folder / "outer")
    cairn.write("outer/bin/only-outside", "#!/bin/sh\n").chmod(0o755)
    cairn.write("leak/mine.py", "version = 'leaked'")
    cairn.write("own/helper.py", "")
    cairn.write("code.py", "")
    run = f"""{SHOW}
        python -c 'import sys, helper; assert sys.flags.no_user_site'
        if command -v only-outside; then exit 1; fi
        [ "$KEPT $CAIRN_ATTEMPT" = "yes 1" ] && [ "$TEXT" = "$(cat "$T/text")" ]"""
    text = "a 'b' \"c\" $(d) \\\n`e`"
    cairn.write("text", text)
    env = {"TEXT": text, "PYTHONPATH": str(cairn.folder / "own"), "odd.name": "x"}
    jobs = {
        "a": command(run, env=env, outputs={"out": "out"}, code=["code.py"]),
        "b": command(["printenv", "odd.name"], env=env),
        "path": showing(),
    }
    jobs["path"]["with"]["env"] = {"PATH": "/usr/bin:/bin"}
    worker = {
        "PYTHONPATH": str(cairn.folder / "leak"),
        "PYTHONHOME": "/nowhere",
        "VIRTUAL_ENV": str(outer),
        "PATH": f"{outer}/bin:{cairn.env['PATH']}",
        "KEPT": "yes",
    }
    cairn("run", cairn.experiment(jobs, environment=str(folder)), env=worker)
    assert (cairn.get("a.out"), cairn.get("path.out")) == ("1.0", "1.0")


def test_conda_is_activated_and_its_scripts_count(cairn):
    script = 'export FROM_SCRIPT="$CONDA_PREFIX $STATE" OMP_NUM_THREADS=99; set -- x; cd /; false\n'
    folder = make_conda(cairn.folder / "env", script)
    (folder / "conda-meta/state").write_text('{"env_vars": {"STATE": "set"}}')
    run = 'echo "$(my-tool) $FROM_SCRIPT $OMP_NUM_THREADS" > out'
    file = cairn.experiment({"a": command(run, outputs={"out": "out"})}, environment="env")
    cairn("run", file)
    assert cairn.get("a.out") == f"tool {folder} set 1"
    assert cairn.json("info", "a")["software"]["conda_packages"] == {"my-tool": "1.2-h0_3"}
    before = ids(cairn, file)
    (folder / "etc/conda/activate.d/tool.sh").write_text("exit 0\n")
    assert ids(cairn, file) != before
    cairn.experiment({"a": command("true")}, environment="env")
    assert "an activation script of" in cairn.says("run", file, status=1)


def test_a_real_conda_environment(cairn):
    job = command(
        ["python3", "-c", "import os, sys; assert sys.prefix == os.environ['CONDA_PREFIX']"]
    )
    cairn("run", cairn.experiment({"a": job}, environment=sys.prefix), env={"CONDA_PREFIX": "/x"})
    software = cairn.json("info", "a")["software"]
    assert software["conda_packages"]["python"].startswith(VERSION + "-")
    assert software["pythons"][0]["packages"]["pytest"] == pytest.__version__


RECIPE = """
import cairn

@cairn.function
def which(n: int) -> str:
    import mine
    return mine.version

experiment = cairn.Experiment("e", environment="old")
experiment.add(which(1), "default")
experiment.add(which(1), "own", environment=cairn.Environment("new", id="v2"))
experiment.command("none", run="true", environment="none")
if __name__ == "__main__":
    experiment.run(quiet=True)
    software = experiment.jobs["own"].info().software
    print(software.type, software.path.name, software.pythons[0].packages)
    print(experiment.jobs["none"].info().software)
"""


def test_python_functions(cairn):
    make_venv(cairn.folder / "old", mine="1.0")
    make_venv(cairn.folder / "new", mine="2.0")
    recipe = cairn.write("recipe.py", RECIPE)
    printed = subprocess.check_output([sys.executable, recipe], env=cairn.env, text=True)
    assert printed == "venv new {'mine': '2.0'}\nNone\n"
    assert (cairn.get("default.result"), cairn.get("own.result")) == ("1.0", "2.0")
    assert {job["state"] for job in cairn.json("plan", recipe)["jobs"]} == {"done"}


def test_returnn_runs_under_the_environments_python(cairn):
    site = make_venv(cairn.folder / "env") / "lib" / PYTHON / "site-packages"
    (site / "returnn").mkdir()
    (site / "returnn/__main__.py").write_text("import sys; open('found', 'w').write(sys.prefix)")
    job = {"kind": "returnn_forward", "with": {"config": {"a": 1}, "output_files": ["found"]}}
    cairn("run", cairn.experiment({"a": job}, environment="env"))
    assert cairn.get("a.found") == str(cairn.folder / "env")
    job["with"]["returnn_python_exe"] = "/usr/bin/python3"
    said = cairn.says("plan", cairn.experiment({"a": job}, environment="env"), status=2)
    assert "returnn_python_exe would run in place of the Python of" in said


def test_a_models_environment_follows_its_checkpoints(cairn):
    make_venv(cairn.folder / "env")
    for name in ("model.py", "data"):
        cairn.write(name, "")
    built_in = {"layers": [{"type": "lstm", "units": 8}]}
    jobs = {}
    for name, model in {"own": {"python": "model.py:Net"}, "plain": built_in}.items():
        jobs[name] = {"kind": "train", "with": {"train": "$data", "model": model}}
        jobs[f"{name}_mean"] = {
            "kind": "average_checkpoints",
            "with": {"checkpoints": [f"${name}.checkpoint"]},
        }
        jobs[f"{name}_search"] = {
            "kind": "recognize",
            "with": {"checkpoint": f"${name}_mean.checkpoint", "features": "$data", "shards": 2},
        }
    jobs["own"]["environment"] = "env"
    cairn("submit", cairn.experiment(jobs, inputs={"data": "data"}))
    inside = {name for name in cairn.jobs() if "environment" in cairn.json("info", name)}
    assert inside == {"own_capture", "own", "own_search_shard_1", "own_search_shard_2"}
    before = ids(cairn, "e.yaml")
    by_default = ["--set", "jobs.own.environment=null", "--set", "environment=env"]
    assert ids(cairn, "e.yaml", *by_default) == before


def test_the_python_of_a_job_without_an_environment_is_recorded(cairn):
    folder = make_venv(cairn.folder / "env", mine="1.0")
    install(folder, "cloned", "0.1", {"vcs_info": {"commit_id": "abc" * 10}})
    script = cairn.write("tool", f"#!{folder}/bin/python3\nimport mine\n")
    script.chmod(0o755)
    jobs = {
        "script": command([str(script)]),
        "versioned": command(f"{script}; {emit('progress', done=1)}", version=1),
        "other": command("true"),
    }
    cairn("run", cairn.experiment(jobs))
    packages = {"cloned": "0.1 (commit abcabcabcabc)", "mine": "1.0"}
    python = {"interpreter": f"{folder}/bin/python3", "version": VERSION, "packages": packages}
    for name in ("script", "versioned"):
        assert cairn.json("info", name)["software"]["pythons"] == [python]
    assert cairn.json("info", "versioned")["attempts"][0]["sources"] == []
    assert "software" not in cairn.json("info", "other")
    assert "packages" not in cairn.says("diff", "script", "other")


def test_failures_name_their_cause(cairn):
    make_venv(cairn.folder / "env")
    broken = make_venv(cairn.folder / "broken", mine="1")
    (broken / "bin/python3").unlink()
    (broken / "bin/python3").symlink_to("/nowhere/python3")
    jobs = {
        "missing": command(["no-such-program"]),
        "status": command("exit 7"),
        "baseless": command("true", environment="broken"),
    }
    cairn("run", cairn.experiment(jobs, environment="env"), status=1)
    found = {name: job["detail"] for name, job in cairn.jobs().items()}
    assert "cannot run no-such-program: there is no such program in" in found["missing"]
    assert "exit status 7" in found["status"]
    assert "from a Python that all workers have" in found["baseless"]


def test_debug_enters_it_too(cairn):
    folder = make_venv(cairn.folder / "env", mine="1.0")
    cairn("submit", cairn.experiment({"a": command("command -v python")}, environment="env"))
    assert cairn("debug", "a").stdout == f"{folder}/bin/python\n"
    shell = subprocess.run(
        ["cairn", "debug", "a", "--shell"],
        env=cairn.env,
        input='echo "$VIRTUAL_ENV $CAIRN_ATTEMPT"',
        capture_output=True,
        text=True,
    )
    assert shell.stdout == f"{folder} 1\n"


def test_mistakes_are_refused_with_their_line(cairn):
    make_venv(cairn.folder / "env")
    make_conda(cairn.folder / "conda")
    cairn.write("environment.yml", "name: x")
    os.makedirs(cairn.folder / "sandbox/.singularity.d")
    run = "kind: command\n    with: {run: 'true'}"
    for job, environment, says in [
        (run, "nowhere", "does not exist"),
        (run, "env/bin/python", f"give its folder, {cairn.folder}/env"),
        (run, "environment.yml", "is neither a virtual environment"),
        (run, "sandbox", "`apptainer build`"),
        (run, "docker://ubuntu", "`apptainer pull`"),
        (run, "{path: env, binds: [/data]}", "`binds` is for an image"),
        (run, "{path: env, ids: 1}", "did you mean 'id'"),
        (run, "{id: 1}", "has no `path`"),
        ("kind: select\n    with: {metric: [1]}", "env", "runs only cairn's own code"),
        ("kind: function\n    with: {function: a.b}", "conda", "has no Python 3"),
    ]:
        file = cairn.write("e.yaml", f"jobs:\n  a:\n    {job}\n    environment: {environment}\n")
        said = cairn.says("plan", file, status=2)
        assert "e.yaml:5:" in said and says in said, said


def test_an_anchor_named_environment_stays_an_anchor(cairn):
    job = "jobs: {a: {kind: command, with: {run: 'true', env: %s}}}"
    cairn("plan", cairn.write("e.yaml", "environment: &e {A: b}\n" + job % "*e"))
    unclear = cairn.write("e.yaml", "environment: &e env\n" + job % "{A: *e}")
    assert "rename the key to x-environment" in cairn.says("plan", unclear, status=2)


def test_the_manuals_example(cairn):
    page = (ROOT / "docs/writing/environments.md").read_text()
    cairn.env["HOME"] = str(cairn.folder)
    make_venv(cairn.folder / "venvs/asr")
    shutil.copytree(make_conda(cairn.folder / "x"), cairn.folder / "miniforge3/envs/kaldi")
    cairn.write("images/speech.sif", "hsqs")
    file = cairn.write("e.yaml", re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    assert len(set(ids(cairn, file).values())) == 4


def test_all_packages_that_python_finds_count(cairn):
    (cairn.folder / "linked").mkdir()
    (cairn.folder / "linked/python3").symlink_to(os.path.realpath(sys.executable))
    making = ["-m", "venv", "--without-pip", "--system-site-packages", cairn.folder / "wide"]
    subprocess.run([cairn.folder / "linked/python3", *making], check=True)
    make_venv(cairn.folder / "empty")
    site = install(cairn.folder / "base", "mine", "1.0").parent
    own = make_venv(cairn.folder / "borrows") / "lib" / PYTHON / "site-packages"
    (own / "base.pth").write_text(f"import site; site.addsitedir({str(site)!r})\n")
    file = cairn.experiment({it: showing(environment=it) for it in ("empty", "wide", "borrows")})
    before = ids(cairn, file)
    install(cairn.folder / "base", "mine", "2.0")
    assert len({*before.values(), ids(cairn, file)["borrows"]}) == 4


def test_a_local_packages_scripts_count_but_not_where_they_lie(cairn):
    def make(name, script="one", entry_points="a"):
        folder = make_venv(cairn.folder / name)
        record = install(folder, "mine", "1.0", origin={"url": "file:///mine"})
        (folder / "bin/score").write_text(f"#!{folder}/bin/python\n{script}\n")
        (record / "RECORD").write_text(
            f"../../../bin/score,sha256={name},9\n"
            f"{record.name}/entry_points.txt,sha256={entry_points},9\n"
        )
        return showing(environment=name)

    jobs = {"a": make("a"), "b": make("b"), "c": make("c", "two"), "d": make("d", "one", "b")}
    found = ids(cairn, cairn.experiment(jobs))
    assert (found["a"] == found["b"], len(set(found.values()))) == (True, 3)
    shutil.copytree(cairn.folder / "a", cairn.folder / "copy", symlinks=True)
    copied = cairn.experiment({"a": showing(environment="copy")})
    assert "cannot be copied" in cairn.says("plan", copied, status=2)


def test_what_an_activation_script_sources_is_followed(cairn):
    make_conda(cairn.folder / "conda", f'. "{cairn.folder}/path.sh"\n')
    job = command('echo "$BEAM" > out', outputs={"out": "out"}, environment="conda")
    for beam in ("1", "22"):
        cairn.write("path.sh", f"export BEAM={beam}\n")
        cairn("run", cairn.experiment({"job": job}))
        assert cairn.get("job.out") == beam
