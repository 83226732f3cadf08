"""`cairn table`, and plots as pictures."""

import csv
import io
import shutil
import struct
import subprocess

import pytest
from harness import bare, command, emit, eventually, until_exists


def sweep(cairn, name="e"):
    """The wer is 10 * size + rate."""
    run = "\n".join(
        [
            emit("metric", step=1, values={"loss": 9}),
            emit("metric", step=2, values={"loss": bare("$SIZE")}),
            emit("value", output="wer", value=bare("${SIZE}0.$RATE")),
        ]
    )
    job = command(run, env={"SIZE": "$size", "RATE": "$rate"}, values=["wer"])
    labels = {"size": [2, 1], "rate": [25, 5], "seed": [7]}
    cairn("run", cairn.experiment({"score": job | {"for": labels}}, name))


def labelled(cairn, labels):
    job = command(emit("value", output="wer", value=-1.5), env={"L": "$label"}, values=["wer"])
    cairn("run", cairn.experiment({"score": job | {"for": {"label": labels}}}))


def cells(text):
    return [line.split() for line in text.splitlines()]


def test_labels_are_columns_and_the_best_is_marked(cairn):
    sweep(cairn)
    assert cells(cairn("table").stdout) == [
        ["size", "rate", "wer"],
        ["2", "25", "20.25"],
        ["2", "5", "20.5"],
        ["1", "25", "10.25*"],
        ["1", "5", "10.5"],
        [],
        ["experiment=e", "job=score", "seed=7", "*", "lowest"],
    ]
    assert cells(cairn("table", "--max", "wer").stdout)[2] == ["2", "5", "20.5*"]
    assert cells(cairn("table", "score[size=1]", "--value", "loss,wer").stdout)[:2] == [
        ["rate", "loss", "wer"],
        ["25", "1", "10.25*"],
    ]


def test_every_format_has_the_same_rows(cairn):
    sweep(cairn)
    table = cairn.json("table")
    assert table["label_columns"] == ["size", "rate"]
    assert table["rows"][2]["cells"] == [
        {"value": 10.25, "best": True, "partial": False, "job": "e/score[size=1,rate=25,seed=7]"}
    ]
    assert cairn("table", "--format", "csv").stdout.splitlines()[3] == "1,25,10.25"
    markdown = cairn("table", "--format", "markdown").stdout.splitlines()
    assert markdown[1] == "| ---: | ---: | --------: |"
    assert markdown[4].split() == ["|", "1", "|", "25", "|", "**10.25**", "|"]
    cairn("table", "--decimals", "3", "-o", "wer.tex")
    assert cells("\n".join(cairn.lines("wer.tex")))[6] == [
        *"1&",
        "25",
        "&",
        r"\textbf{10.250}",
        r"\\",
    ]


def test_experiments_are_compared(cairn):
    sweep(cairn, "old")
    sweep(cairn, "new")
    assert cairn.json("table", "old", "new")["label_columns"] == ["experiment", "size", "rate"]


def test_unfinished_jobs_have_rows_and_are_never_best(cairn):
    metric = emit("metric", step=1, values={"loss": bare("$N")})
    run = f'{metric}\n[ "$N" != 4 ] || exit 1\n[ "$N" != 1 ] || {until_exists("go")}'
    file = cairn.experiment({"fit": command(run, env={"N": "$n"}) | {"for": {"n": [1, 2, 3, 4]}}})
    cairn.start("run", file, "--cpus", 4)
    expected = [
        ["n", "loss", "state"],
        ["1", "(1)", "running"],
        ["2", "2*", "done"],
        ["3", "3", "done"],
        ["4", "(4)", "failed"],
    ]
    eventually(lambda: cells(cairn("table", status=None).stdout)[:5] == expected, "the table")


HOSTILE = ["=1+1", "+x", "-x", "@SUM(A1)", " =x", 'a,"b"', "a|b*c*", "50%_&#{}~^\\", "[é]", "<b>"]


def test_a_csv_cell_is_never_a_formula(cairn):
    labelled(cairn, HOSTILE)
    rows = list(csv.reader(io.StringIO(cairn("table", "--format", "csv").stdout)))[1:]
    assert [row[0] for row in rows] == ["'" + label for label in HOSTILE[:5]] + HOSTILE[5:]
    assert {row[1] for row in rows} == {"-1.5"}


CONTROLS = ["\t=1", "\r=1", "\x1b[2J", "a\nb", "\x9b2J"]


def test_a_csv_cell_that_starts_with_a_control_character_is_no_formula(cairn):
    labelled(cairn, CONTROLS)
    text = cairn("table", "--format", "csv", text=False).stdout.decode()
    rows = list(csv.reader(io.StringIO(text, newline="")))[1:]
    assert [row[0] for row in rows] == ["'\t=1", "'\r=1", *CONTROLS[2:]]


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_labels_steer_no_terminal_and_break_no_row(cairn, format):
    labelled(cairn, CONTROLS)
    lines = cairn("table", "--format", format, text=False).stdout.decode().split("\n")
    assert [line for line in lines if not line.isprintable()] == []
    assert sum("1.5" in line for line in lines) == len(CONTROLS)


def test_text_and_json_give_labels_as_they_are(cairn):
    labelled(cairn, HOSTILE + CONTROLS)
    assert [row["labels"] for row in cairn.json("table")["rows"]] == [
        [label] for label in HOSTILE + CONTROLS
    ]
    assert "\x1b" not in cairn("table", "--json").stdout
    lines = cairn("table").stdout.splitlines()[1:]
    for line, label in zip(lines, HOSTILE, strict=False):
        assert line.split()[0] == label.strip()


def test_markdown_and_latex_escape_labels(cairn):
    labelled(cairn, HOSTILE)
    markdown = cairn("table", "--format", "md").stdout
    assert r"a\|b\*c\*" in markdown
    assert r"\<b\>" in markdown
    latex = cairn("table", "--format", "latex").stdout
    assert r"50\%\_\&\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{}" in latex
    assert "{[}é{]}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(cairn):
    labelled(cairn, HOSTILE)
    cairn("table", "-o", "wer.tex")
    cairn.write("paper.tex", r"\documentclass{article}\begin{document}\input{wer}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=cairn.folder, check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--value", "wre"], "did you mean 'wer'"),
        (["--max", "wre"], "did you mean 'wer'"),
        (["--format", "latx"], "did you mean 'latex'"),
        (["-o", "t.xlsx"], "name the file"),
        (["--decimals", "99"], "at most 17"),
        (["--json", "--decimals", "1"], "leave out --decimals"),
        (["scor"], "did you mean 'score'"),
    ],
)
def test_mistakes_are_explained(cairn, arguments, message):
    sweep(cairn)
    assert message in cairn.says("table", *arguments, status=2)


def test_nothing_to_tabulate(cairn):
    cairn("run", cairn.experiment({"a": command("true")}))
    assert "nothing to tabulate" in cairn.says("table", status=1)


def test_a_plot_is_written_as_png(cairn):
    sweep(cairn)
    cairn("plot", "score", "-o", "loss.PNG", "--width", 640)
    picture = (cairn.folder / "loss.PNG").read_bytes()
    assert picture.startswith(b"\x89PNG\r\n\x1a\n")
    assert struct.unpack(">I", picture[16:20]) == (640,)
    cairn("plot", "score[size=1]", "-o", "fewer.png", "--width", 640)
    assert (cairn.folder / "fewer.png").read_bytes() != picture
