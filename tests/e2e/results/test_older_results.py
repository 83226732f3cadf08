"""Results of the first release lack the outputs that their kinds have gained since."""

import json
import re
import shlex
import subprocess

import pytest
from harness import ROOT, command


@pytest.fixture
def speech(cairn):
    """Unpacks that release's workspace, and gives its experiment."""
    archive = ROOT / "tests/data/released/workspace.tar.xz"
    subprocess.run(["tar", "--no-same-owner", "-xpf", archive], cwd=cairn.folder, check=True)
    return json.loads((cairn.folder / "speech.yaml").read_text())


def remedy_in(text):
    assert "an earlier version of cairn" in text
    return shlex.split(re.search(r"`cairn (rerun .*?)`", text)[1])


def test_every_way_of_asking_gives_the_cause_and_the_remedy(cairn, speech):
    remedy = ["rerun", "--alone", "speech/score"]
    wer = cairn.get("score.wer")
    for asking in (
        ["get", "score.wer_interval"],
        ["get", "score.wer_interval.0"],
        ["path", "score.word_alignments"],
        ["table", "speech", "--value", "wer", "--value", "wer_interval"],
        ["table", "score", "--value", "score.sentence_errors.rate"],
    ):
        assert remedy_in(cairn.says(*asking, status=1)) == remedy
    script = "import cairn; cairn.Client().get('score.speakers')"
    assert remedy_in(cairn.python(script, status=1).stderr) == remedy
    assert "has no output 'wer_intervall'" in cairn.says("get", "score.wer_intervall", status=None)
    assert "wer" in cairn.says("table", "speech") and cairn.get("score.wer") == wer
    assert set(cairn.states("speech").values()) == {"done"}


def test_a_job_that_needs_one_is_blocked_until_the_remedy(cairn, speech):
    jobs = speech["jobs"]
    jobs["low"] = command("echo $V > out", env={"V": "$score.wer_interval.0"}, outputs={"o": "out"})
    jobs["wer"] = command("echo $V > out", env={"V": "$score.wer"}, outputs={"o": "out"})
    file = cairn.experiment(jobs, name="speech", inputs=speech["inputs"])
    remedy = remedy_in(cairn.says("plan", file))
    cairn("run", file, status=1)
    assert remedy_in(cairn.says("why", "low")) == remedy
    assert (cairn.states()["low"], cairn.get("wer.o")) == ("blocked", cairn.get("score.wer"))

    cairn(*remedy)
    assert "earlier version" not in cairn.says("run", file)
    assert float(cairn.get("low.o")) == float(cairn.get("score.wer_interval.0"))
    assert "rebuilt differently" not in cairn.says("why", "wer")
    assert cairn.outcomes("train") == cairn.outcomes("wer") == ["succeeded"]
