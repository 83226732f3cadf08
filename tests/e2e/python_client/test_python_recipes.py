"""Recipes under the command line: their graphs, their mistakes, and functions as jobs."""

import json
import re
import sys
import textwrap

import pytest
from harness import ROOT

HEADER = "from pathlib import Path\nimport cairn\ne = cairn.Experiment()\n"


def recipe(cairn, body, name="r.py"):
    cairn.write(name, HEADER + textwrap.dedent(body).lstrip("\n"))
    return name


def ids(cairn, file, *options):
    return {job["name"]: job["id"] for job in cairn.json("plan", file, *options)["jobs"]}


def test_python_and_yaml_give_the_same_names_and_ids(cairn):
    cairn.write("sub/audio/a.txt", "a")
    cairn.write("sub/tool.py", "")
    cairn.write(
        "sub/y.yaml",
        r"""
inputs: {audio: audio, big: {path: tool.py, id: v1}}
jobs:
  corpus: {kind: corpus, with: {folder: $audio, replace_words: {0: zero}}}
  features: {kind: features, with: {corpus: $corpus.corpus, num_mels: 40, hop: 1e-2}}
  train:
    kind: train
    for: {units: [8, 16], rate: [0.001, 1]}
    with:
      train: $features.features
      model: {layers: [{type: lstm, units: $units, bidirectional: false}]}
      learning_rate: $rate
      spec_augment: {}
      num_epochs: 3
    ranks: 2
  dev:
    kind: recognize
    for: {scale: [0.5, 1.0]}
    with:
      checkpoint: $train.checkpoints.2
      features: $features.features
      prior_features: $features.features
      prior_scale: $scale
  score: {kind: score, with: {reference: $corpus.corpus, hypotheses: $dev.hypotheses}}
  best: {kind: select, over: [scale], with: {metric: $score.wer}}
  top:
    kind: select
    over: [units, rate]
    with: {metric: $best.value, mode: max, files: $train.checkpoint}
  test:
    kind: command
    for: {odd: ['a,b]\', true]}
    with:
      run: [echo, $best.label.scale, $top.file, $big, 1.0, 2, true, $odd, $$HOME, é]
    salt: 7
    code: [tool.py]
  all: {kind: command, over: [scale, rate], with: {run: wc, env: {R: $score.report}}, version: 0}
""",
    )
    file = recipe(
        cairn,
        r"""
        corpus = e.corpus(folder=Path("audio"), replace_words={0: "zero"})
        features = e.features(corpus=corpus.corpus, num_mels=40, hop=0.01).features
        trains, bests = [], []
        for units in (8, 16):
            reports = []
            for rate in (1e-3, 1):
                train = e.train(
                    train=features,
                    model={"layers": [{"type": "lstm", "units": units, "bidirectional": False}]},
                    learning_rate=rate, spec_augment={}, num_epochs=3, seed=1, ranks=2,
                    at={"units": units, "rate": rate},
                )
                scores = []
                for scale in (0.5, 1.0):
                    dev = e.recognize("dev", checkpoint=train.checkpoints[2], features=features,
                                      prior_features=features, prior_scale=scale,
                                      at={"scale": scale})
                    scores.append(e.score(reference=corpus.corpus, hypotheses=dev.hypotheses))
                reports += [score.report for score in scores]
                trains.append(train)
                bests.append(e.argmin([score.wer for score in scores], "best"))
            reports.sort(key=lambda report: report.job.name)
            e.command("all", run="wc", env={"R": reports}, version=0)
        top = e.argmax([b.value for b in bests], "top", files=[t.checkpoint for t in trains])
        big = e.input("tool.py", id="v1")
        for best in bests:
            for odd in ("a,b]\\", True):
                run = ["echo", best.label["scale"], top.file, big, 1.0, 2, True, odd, "$HOME", "é"]
                e.command("test", run=run, salt=7, code=["tool.py"], at={"odd": odd})
        """,
        "sub/p.py",
    )
    expected = ids(cairn, "sub/y.yaml")
    assert len(expected) == 37
    assert ids(cairn, file) == expected


def test_a_model_of_ones_own_is_found_beside_the_recipe(cairn):
    cairn.write("sub/model.py", "")
    model = {"python": "model.py:Net", "args": {"sizes": [1, 2.0], "name": "7", "bias": True}}
    job = {"kind": "train", "with": {"train": "$data", "model": model}}
    cairn.write("sub/y.yaml", json.dumps({"inputs": {"data": "model.py"}, "jobs": {"train": job}}))
    file = recipe(cairn, f"e.train(train=Path('model.py'), model={model})", "sub/p.py")
    assert ids(cairn, file) == ids(cairn, "sub/y.yaml")


def test_a_manifest_and_the_largest_version_give_the_ids_of_yaml(cairn):
    cairn.write("list.jsonl", '{"id": "a", "audio": "a.wav"}\n')
    job = {"kind": "command", "with": {"run": ["cat", "$list"]}, "version": 2**63 - 1}
    twin = cairn.experiment({"j": job}, inputs={"list": {"path": "list.jsonl", "manifest": True}})
    run = "['cat', e.input('list.jsonl', manifest=True)]"
    file = recipe(cairn, f"e.command('j', run={run}, version=2**63 - 1)")
    seen = set()
    for audio in ("first", "second"):
        cairn.write("a.wav", audio)
        assert ids(cairn, file) == ids(cairn, twin)
        seen.add(ids(cairn, file)["j"])
    assert len(seen) == 2


def test_an_output_that_a_jobs_own_attribute_hides_is_warned_of(cairn):
    body = """
        a = e.command("a", run="true", outputs={"labels": "l", "plot": "p"}, values=["name"])
        e.command("b", run=["cat", a["labels"], a["name"]], env={"A": a.address})
        a.labels, a.plot
        assert a.name == "a" and len({a["name"], a["name"]}) == 1 and a["plot"] != a["labels"]
        """
    said = cairn("plan", recipe(cairn, body)).stderr
    warned = re.findall(r'r\.py:(\d+): .*write job\["(\w+)"\]', said)
    assert warned == [("6", "labels"), ("6", "plot"), ("7", "name")]


def test_the_starter_runs_unedited_on_a_python_without_packages(cairn):
    bare = cairn.write("bare", f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    bare.chmod(0o755)
    cairn("run", ROOT / "client/cli/starters/recipe.py", env={"CAIRN_PYTHON": str(bare)})
    assert cairn.get("summarize.result").startswith("the rate 0.1 is best")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("e.command(run='true', enf={})", "no parameter 'enf'; did you mean 'env'?"),
        ("e.command()", "missing 1 required keyword-only argument: 'run'"),
        ("e.features(corpus=a.out, num_mels=0)", "num_mels: must be at least 1"),
        ("e.features(corpus='file')", "pathlib.Path"),
        ("e.features(corpus=Path('absent'))", "absent does not exist"),
        ("e.features(corpus=a)", "give an output of 'a' (.out, .v)"),
        ("e.features(corpus=a.otu)", "no output 'otu'; did you mean 'out'?"),
        ("e.features(corpus=a.v)", "is a value, but a file is needed"),
        ("e.features(a.out, corpus=a.out)", "the first argument names the job"),
        ("e.command(run=f'cat {a.out}')", "not known until its job has run"),
        ("e.command(run='true' if a.v else 'false')", "not known until its job has run"),
        ("a.v['rate'] == '0.1'", "not known until its job has run"),
        ("0.1 != a.v", "not known until its job has run"),
        ("a.v['x'] == a.v['y']", "not known until its job has run"),
        ("a.v < 5", "not known until its job has run"),
        ("e.command(run='true', version=-1)", "version: must be from 0"),
        ("e.command('a', run='false')", "there is a job 'a' already, from line 4"),
        ("e.command('a b', run='false')", "cannot name a job"),
        ("e.command(run={'true'})", "run: a parameter cannot be a set"),
        ("e.command(run='\\ud800')", "not valid Unicode"),
        ("e.command(run='true', needs={'mem': 4})", "4 is not a size"),
        ("e.command(run='true', needs={'time': '2'})", "is not a duration"),
        ("e.command(run='true', needs={'gpus': 1})", "did you mean 'gpu'?"),
        ("e.command(run='true', retries=-1)", "retries: must be from 0"),
        ("e.command(run=[a.out], over=['n'])", "have no axis 'n'"),
        ("e.command(run='true', at={'n': [1]})", "at: n: expected text or a number"),
        ("cairn.Experiment('o').command(run=[a.out])", "of another Experiment"),
        ("e.argmin([a.v, a.v])", "no labels to tell them apart"),
        ("e.argmin([])", "at least 1"),
        ("e.add(print('x'))", "decorate that function"),
        ("e.run()", 'under `if __name__ == "__main__":`'),
        ("1 / 0", "ZeroDivisionError"),
        ("x = (", "SyntaxError"),
    ],
)
def test_a_mistake_points_at_its_line(cairn, line, complaint):
    first = "a = e.command('a', run='true', outputs={'out': 'o'}, values=['v'])\n"
    said = cairn("plan", recipe(cairn, first + line), status=2).stderr
    assert "r.py:5: " in said.splitlines()[-1]
    assert complaint in said


def test_needs_mean_what_they_mean_in_yaml(cairn):
    needs = {"cpu": 2, "mem": "1.5G", "gpu": 1, "gpu_mem": "512 MiB", "nodes": 2, "labels": ["a"]}
    needs |= {"time": "1h30m", "min_time": "1:00:05", "silence": "1min 500ms"}
    settings = {"needs": needs, "retries": 2, "priority": -3}
    cairn("submit", recipe(cairn, f"e.command('j', run='true', **{settings})"))
    from_python = cairn.json("info", "j")
    cairn("forget", "r")
    cairn("submit", cairn.experiment({"j": {"kind": "command", "with": {"run": ":"}, **settings}}))
    from_yaml = cairn.json("info", "j")
    assert {key: from_python[key] for key in settings} == {key: from_yaml[key] for key in settings}


def test_settings_take_the_type_of_their_default(cairn):
    file = recipe(
        cairn,
        """
        defaults = {"n": 1, "x": 0.5, "text": "", "on": False, "sizes": [1], "data": Path("d")}
        print([cairn.setting(name, default) for name, default in defaults.items()])
        """,
        "sub/r.py",
    )
    given = ["n=2", "x=1", "text=007", "on=true", "sizes=2,3", "data=here"]
    result = cairn("plan", file, "--json", *(word for one in given for word in ("--set", one)))
    assert repr([2, 1.0, "007", True, [2, 3], cairn.folder / "here"]) in result.stderr
    assert json.loads(result.stdout)["jobs"] == []
    assert "did you mean 'sizes'?" in cairn.says("plan", file, "--set", "size=1", status=2)
    assert "like 1, not '1.5'" in cairn.says("plan", file, "--set", "n=1.5", status=2)


def test_a_recipe_that_cannot_be_read_says_why(cairn):
    assert "makes no cairn.Experiment" in cairn.says("run", cairn.write("r.py", ""), status=2)
    assert "2 experiments" in cairn.says("run", recipe(cairn, "cairn.Experiment('b')"), status=2)
    assert "absent.py" in cairn.says("run", "absent.py", status=2)
    assert "CAIRN_PYTHON" in cairn.says("run", "r.py", env={"CAIRN_PYTHON": "absent"}, status=1)


def test_arguments_and_results_arrive_as_they_were_given(cairn):
    cairn.write("words.txt", "a b c")
    literals = """{1: (2.0,), "é": [None, True, b"x", "...", "007"], "s": {3}, "inf": -1e999}"""
    body = f"""
        @cairn.function(outputs={{"copy": "copy.txt"}}, values=["count", "code"])
        def count(words):
            Path("copy.txt").write_text(words.read_text())
            return {{"count": {{"words": len(words.read_text().split())}}, "code": "12"}}

        @cairn.function
        def check(nested, code: str, literals, default=4, **more):
            assert repr(literals) == repr({literals})
            file, (number, whole) = nested["a.b"][0], nested[2]
            return [file.read_text(), number, whole, code, default, more]

        first = e.add(count(Path("words.txt")))
        nested = {{"a.b": [first.copy], 2: (first.count["words"], first.count)}}
        e.add(check(nested, first.code, {literals}, extra="1"))
        """
    cairn("run", recipe(cairn, body))
    result = json.loads(cairn.get("check.result"))
    assert result == ["a b c", 3, {"words": 3}, "12", 4, {"extra": "1"}]


FUNCTION = '''
import dataclasses, functools
import os.path
from math import sqrt as root
import helper
UNUSED = 1
SCALE = cairn.setting("scale", 2)

@dataclasses.dataclass
class Box:
    size: int = SCALE

class Crate(Box):
    def area(self):
        return self.size * twice(1)

@functools.cache
def twice(n):
    return 2 * n

def unrelated():
    return 1

def make(offset):
    @cairn.function(needs={"cpu": 1})
    def job(n, m=1):
        text = """
    x"""
        return [root(n), Crate().area(), helper.value(), offset, os.path.basename("a/b"), text]
    return job

e.add(make(5)(16))
'''


def test_a_function_counts_by_what_it_uses_and_nothing_else(cairn):
    cairn.write("helper.py", "def value():\n    import deep\n    return deep.VALUE")
    cairn.write("deep/__init__.py", "VALUE = 7")
    file = recipe(cairn, FUNCTION)
    cairn("run", file, "--set", "scale=3")
    assert json.loads(cairn.get("job.result")) == [4, 6, 7, 5, "b", "\n    x"]
    before = ids(cairn, file)

    def id_after(old, new):
        assert old in FUNCTION
        return ids(cairn, recipe(cairn, FUNCTION.replace(old, new), "edited.py"))

    for old, new in [
        ("UNUSED = 1", "import json\n\n\nUNUSED = 2"),
        ("return 1", "return 2"),
        ('"cpu": 1', '"cpu": 2'),
        ("(16)", "(m=1, n=16)"),
        ("as root", "as root, pi"),
        ("2 * n", "2 * n  "),
    ]:
        assert id_after(old, new) == before, new
    for old, new in [
        ('", 2)', '", 4)'),
        ("2 * n", "3 * n"),
        ("make(5)", "make(6)"),
        ("sqrt", "exp"),
    ]:
        assert id_after(old, new) != before, new
    cairn.write("deep/__init__.py", "VALUE = 8")
    assert ids(cairn, file) != before


def test_a_variable_counts_as_it_is_at_each_call(cairn):
    body = """
        @cairn.function
        def read():
            return size
        for size in (1, 2):
            e.add(read(), at={"size": size})
        """
    cairn("run", recipe(cairn, body))
    assert [cairn.get(f"read[size={size}].result") for size in (1, 2)] == ["1", "2"]


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["DATA = Path('x')", "def f(): return DATA", "f()"], "`DATA`, a PosixPath"),
        (["g = lambda: 1", "def f(): return g()", "f()"], "source of `<lambda>`"),
        (["", "def f(): return __file__", "f()"], "apart from `__file__`"),
        (["", "def f(x): return x", "f([object()])"], "x[0]: a job's argument cannot be"),
        (["", "def f(x): return x", "f(y=1)"], "f(x): missing a required argument"),
        (["", "def f(x): return x", "f"], "call it with its arguments"),
    ],
)
def test_what_cannot_be_a_job_is_refused_before_anything_runs(cairn, lines, complaint):
    body = "pass\n{}\n@cairn.function\n{}\ne.add({})".format(*lines)
    said = cairn("plan", recipe(cairn, body), status=2).stderr
    assert "r.py:8: " in said
    assert complaint in said


def test_a_failure_shows_the_line_that_ran_and_a_version_lets_it_be_mended(cairn):
    body = """
        @cairn.function(version=1)
        def divide(n):
            return n / 0
        e.add(divide(6))
        """
    cairn("submit", recipe(cairn, body))
    cairn.write("r.py", "edited since\n" * 10)
    cairn.server()
    cairn.worker()
    cairn("wait", status=1)
    failed = cairn.json("info", "divide")
    assert "r.py:6: ZeroDivisionError" in failed["detail"]
    assert "return n / 0" in failed["log_tail"]
    assert "_call.py" not in failed["log_tail"]

    said = cairn.says("run", recipe(cairn, body.replace("/ 0", "/ 2")))
    assert "the code of divide has changed but its version has not" in said
    assert (cairn.json("info", "divide")["id"], cairn.get("divide.result")) == (failed["id"], "3.0")


def test_a_plan_says_that_the_source_changed(cairn):
    body = "@cairn.function\ndef f():\n    return 1\ne.add(f())"
    cairn("submit", recipe(cairn, body))
    [job] = cairn.json("plan", recipe(cairn, body.replace("1", "2")))["jobs"]
    assert job["detail"] == "the function's source changed"


def test_an_experiment_file_calls_a_function_of_a_module(cairn):
    cairn.write("tools.py", "def join(n, word, file):\n    return f'{n + 1} {word} {file.name}'")
    params = {"function": "tools.join", "arguments": {"n": 1, "word": "two words"}}
    params |= {"files": {"file": "$tools"}, "values": ["result"]}
    job = {"kind": "function", "code": ["tools.py"], "with": params}
    cairn("run", cairn.experiment({"j": job}, inputs={"tools": "tools.py"}))
    assert cairn.get("j.result") == "2 two words tools.py"


def test_the_manuals_recipes_run(cairn):
    words, loop = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/writing/python.md").read_text(), re.S
    )
    cairn.write("words.txt", "b c\na\n")
    cairn.write("words.py", words)
    script = "import runpy; runpy.run_path('words.py', run_name='__main__')"
    assert cairn.python(script).stdout == "2 3.0\n"
    cairn("run", cairn.write("loop.py", loop))
    assert float(cairn.get("fit.result")) == pytest.approx(3, abs=0.01)
    assert "5.pt" in cairn.says("logs", "early")
