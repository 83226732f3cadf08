"""How well a job uses its hardware, from its `progress` events to `info` and the Python client."""

import pytest
from cairn import Client, Usage
from harness import command, emit, eventually, until_exists

FIGURES = {
    "gpu_utilization": 0.934,
    "gpu_memory_bytes": 12 << 30,
    "data_wait": 0,
    "audio_hours_per_hour": 1450.2,
}


def test_it_is_shown_live_and_outlasts_the_job_and_a_restart(cairn):
    steps = [
        emit("progress", done=1, usage={"data_wait": 0.5}),
        until_exists("second"),
        emit("progress", done=2, usage=FIGURES),
        until_exists("end"),
        emit("progress", done=3),
    ]
    server = cairn.server()
    cairn.worker()
    cairn("submit", cairn.experiment({"a": command("\n".join(steps))}))
    assert eventually(lambda: cairn.json("info", "a").get("usage")) == {"data_wait": 0.5}
    cairn.write("second", "")
    eventually(lambda: cairn.json("info", "a")["usage"] == FIGURES)

    server.kill()
    server.wait()
    server = cairn.server()
    assert "usage" in cairn.json("info", "a")
    cairn.write("end", "")
    cairn("wait")
    server.terminate()
    server.wait()

    info = cairn.json("info", "a")
    assert info["usage"] == info["attempts"][0]["usage"] == FIGURES
    words = "GPU 93% busy, 12G of GPU memory, 0% waiting for data, 1450 hours of audio per hour"
    assert words in cairn.says("info", "a")


def test_each_attempt_has_its_own(cairn):
    run = f'[ "$CAIRN_ATTEMPT" = 2 ] || {{ {emit("progress", usage=FIGURES)}; exit 1; }}'
    cairn("run", cairn.experiment({"a": command(run, retries=1)}))
    info = cairn.json("info", "a")
    assert [attempt.get("usage") for attempt in info["attempts"]] == [FIGURES, None]
    assert "usage" not in info


def test_python_reports_and_reads_it(cairn):
    script = "import cairn; cairn.job.progress(1, usage=cairn.Usage(0.5, gpu_memory_bytes=7))"
    cairn("run", cairn.experiment({"a": command(["python", "-c", script])}))
    with Client(cairn.home) as client:
        info = client.info("a")
    assert info.usage == info.history[0].usage == Usage(gpu_utilization=0.5, gpu_memory_bytes=7)


@pytest.mark.parametrize(
    ("usage", "complaint"),
    [
        ({"gpu_utilization": 93}, "usage.gpu_utilization is 93, but must be a share from 0 to 1"),
        ({"gpu_memory_bytes": -1}, "usage.gpu_memory_bytes is -1"),
        ({"audio_hours_per_hour": "Infinity"}, "usage.audio_hours_per_hour is inf"),
        ({"gpu_utilisation": 1}, "gpu_utilization"),
        ({"data_wait": "much"}, "must be number"),
        ([0.5], "array"),
    ],
)
def test_wrong_figures_are_noted_and_leave_the_earlier_ones(cairn, usage, complaint):
    good = emit("progress", usage={"data_wait": 0.25, "gpu_utilization": None})
    cairn("run", cairn.experiment({"a": command(f"{good}; {emit('progress', usage=usage)}")}))
    assert complaint in cairn.says("logs", "a")
    assert cairn.json("info", "a")["usage"] == {"data_wait": 0.25}
