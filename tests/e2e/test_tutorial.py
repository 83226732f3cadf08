"""Follows docs/tutorial.md block by block: on a few tones, or with CAIRN_FSDD on that folder."""

import array
import json
import math
import os
import re
import subprocess
import wave

from harness import ROOT


def write_tones(folder):
    folder.mkdir()
    for digit in range(10):
        for index in (0, 5, 10, 11):
            samples = range(2400 + 80 * (digit + index))
            tone = (int(n * math.sin(n * (0.2 + 0.25 * digit))) for n in samples)
            with wave.open(str(folder / f"{digit}_synth_{index}.wav"), "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(array.array("h", tone).tobytes())


def run_line(cairn, line):
    if line.endswith("&"):
        return getattr(cairn, line.split()[1])()
    options = {"cwd": cairn.folder, "env": cairn.env, "stdin": subprocess.DEVNULL, "timeout": 900}
    result = subprocess.run(["bash", "-c", line], capture_output=True, text=True, **options)
    print(f"$ {line}\n{result.stdout}{result.stderr}", flush=True)
    assert result.returncode == int("# fails" in line)
    if "# fails" in line:
        assert re.search(r"digits\.py.*\d+.*KeyError: 'txt'", result.stdout + result.stderr, re.S)


def test_the_tutorial(cairn):
    text = (ROOT / "docs/tutorial.md").read_text()
    if recordings := os.environ.get("CAIRN_FSDD"):
        (cairn.folder / "recordings").symlink_to(recordings)
    else:
        write_tones(cairn.folder / "recordings")
        text = text.replace("EPOCHS = 10", "EPOCHS = 2")
    recipe = cairn.folder / "digits.py"
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            with (cairn.folder / re.match(r"# (\w+\.py)", block)[1]).open("a") as file:
                file.write(block)
        elif language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            recipe.write_text(recipe.read_text().replace(old, new))
        elif language == "sh":
            for line in block.splitlines():
                run_line(cairn, line)

    jobs = cairn.jobs()
    assert {job["state"] for job in jobs.values()} == {"done"}
    assert jobs["long"]["id"] == jobs["train[units=96,rate=0.001]"]["id"]
    assert jobs["long"]["attempts"] == 2
    assert json.loads(cairn.get("errors_by_speaker.result"))
    scores = {
        scale: float(cairn.get(f"tune[scale={scale}].wer")) for scale in ("0.0", "0.3", "0.6")
    }
    chosen = min(scores, key=scores.get)
    tested = cairn.json("info", "test_recognize[system=averaged & tuned]")
    assert "best" in tested["params"]["prior_scale"]
    assert cairn.get("best.label.scale") == chosen
    assert r"averaged \& tuned" in (cairn.folder / "results.tex").read_text()
    assert (cairn.folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (cairn.folder / "digits.onnx").stat().st_size > 100_000
    trainings = {path.parents[2] for path in cairn.home.glob("store/*/*/*/models/epoch.*.pt")}
    assert [folder.name for folder in trainings] == [jobs["long"]["id"]]
