"""The Python client against real servers: its own, another run's, and one that restarts."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import cairn as api
import pytest
from harness import ROOT, command, emit, eventually, is_alive, until_exists


@pytest.fixture
def client(cairn, monkeypatch):
    for name in [name for name in os.environ if name.startswith("CAIRN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("T", str(cairn.folder))
    with api.Client(cairn.home) as opened:
        yield opened


@pytest.fixture
def experiment(client):
    return api.Experiment("e", client=client)


@api.function(outputs={"model": "model.txt"}, values=["loss"])
def fit(rate, size):
    for step in (1, 2, 3):
        api.job.log(step, loss=rate / step)
    print("fitted", rate)
    Path("model.txt").write_text(f"model {rate}")
    return {"loss": rate / 3}


def test_a_sweep_runs_and_all_of_it_can_be_read(cairn, client, experiment):
    fits = [experiment.add(fit(rate, 8), at={"rate": rate, "size": 8}) for rate in (6, 3, 9)]
    best = experiment.argmin((job.loss for job in fits), files=[job.model for job in fits])
    assert experiment.plan().counts == {"new": 4}
    assert not cairn.home.exists()
    assert experiment.run().counts == {"done": 4}
    assert cairn.json("info", "argmin[size=8]")["id"] == best.info().id

    assert (best.label.get(), best.label["rate"].get(), best.value.get()) == ({"rate": "3"}, "3", 1)
    assert best.file.read() == best.file.path().read_bytes() == b"model 3"
    assert experiment.status()["fit[rate=9,size=8]"].values == {"loss": 3}
    assert client.status(states=["failed"]).jobs == []
    info = fits[0].info()
    assert (info.state, info.params["arguments"]) == ("done", {"rate": "6", "size": "8"})
    assert [attempt.outcome for attempt in info.history] == ["succeeded"]
    assert (info.latest, info.outputs["model"].size_bytes) == ({"loss": 2}, 7)
    assert fits[0].logs() == "fitted 6\n"
    assert fits[0].curves() == {"loss": api.Curve([1, 2, 3], [6, 3, 2])}
    assert b"<svg" in experiment.plot("fit").data
    assert "loss" in str(fits[0].plot(format="text", log=True))
    with pytest.raises(api.UsageError, match="did you mean 'fit'"):
        client.info("fitt")
    with pytest.raises(api.UsageError, match="is a value"):
        client.path(best.value.address)
    cairn.server()  # The workspace has been given back.


def test_tables_pictures_and_the_list_of_experiments(client, experiment, tmp_path):
    for rate in (6, 3):
        experiment.add(fit(rate, 8), at={"rate": rate, "size": 8})
    experiment.run()
    table = experiment.table("fit", format="latex")
    assert sorted(table.rows, key=str) == [
        {"rate": "3", "loss": 1, "state": "done"},
        {"rate": "6", "loss": 2, "state": "done"},
    ]
    assert table.constants == {"experiment": "e", "job": "fit", "size": "8"}
    assert r"\begin{tabular}" in str(table)
    experiment.plot(format="png").save(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert client.experiments() == {"e": {"done": 2}}


def test_a_table_tells_unfinished_values_from_final_ones(experiment):
    metric = emit("metric", step=1, values={"loss": 2})
    experiment.command(run=metric, at={"state": "a"})
    experiment.command(run=f"{metric}; false", at={"state": "b"})
    experiment.run(check=False)
    table = experiment.table()
    assert table.rows == [
        {"state": "a", "loss": 2, "state (job)": "done"},
        {"state": "b", "loss": 2, "state (job)": "failed"},
    ]
    assert table.partial == [[], ["loss"]]


def test_a_failure_is_raised_with_its_log_and_jobs_can_be_steered(cairn, client, experiment):
    cairn.server()
    cairn.worker()
    run = 'printf "no \\033[2Jfile\\n"; test -e "$T/there" && touch out'
    flaky = experiment.command("flaky", run=run, outputs={"out": "out"})
    experiment.command("after", run=["cat", flaky.out])
    with pytest.raises(api.JobsFailed, match=r"(?s)flaky failed.*no \\x1b\[2Jfile") as raised:
        experiment.run()
    assert raised.value.status.counts == {"failed": 1, "blocked": 1}
    assert "flaky" in " ".join(client.why("after"))
    with pytest.raises(api.Error, match="its job is failed"):
        flaky.out.path()
    cairn.write("there", "")
    assert (client.hold("after"), client.retry()) == (1, 1)
    assert experiment.wait(check=False).counts == {"done": 1, "held": 1}
    assert client.release() == 1
    experiment.wait()
    assert client.rerun("flaky") == 2
    assert experiment.wait()["after"].attempts == 2
    client.forget("e")
    assert client.status().jobs == []


def test_jobs_run_between_submit_and_wait(cairn, experiment):
    run = f"{emit('progress', done=1, total=2)}; {until_exists('go')}"
    job = experiment.command(run=run, needs={"cpu": 7})
    experiment.submit(cpus=7)
    assert eventually(lambda: job.info().progress).total == 2
    assert cairn.states() == {"command": "running"}
    with pytest.raises(TimeoutError):
        experiment.wait(timeout=0.2)
    cairn.write("go", "")
    assert experiment.wait()["command"].attempts == 1


def test_a_refused_submission_gives_the_workspace_back(cairn, experiment):
    with pytest.raises(api.UsageError, match="--mem"):
        experiment.submit(mem="4")
    experiment.command(run=[])
    with pytest.raises(api.UsageError, match=r"test_python_client.py:\d+: job 'command'"):
        experiment.submit()
    cairn.server()


def test_waiting_without_a_server_says_so(cairn, client):
    cairn("submit", cairn.experiment({"j": command("true")}))
    with api.Client(cairn.home, patience=0.5) as hasty, pytest.raises(api.Unavailable) as raised:
        hasty.wait()
    assert "start `cairn server`" in str(raised.value)


def start_script(cairn, run):
    # Under a shell's background job, SIGINT would be inherited as ignored. The script mends that
    # itself, since a `preexec_fn` makes gRPC start threads in the child, which can then abort.
    script = (
        "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"import cairn\ne = cairn.Experiment('p')\ne.command(run={run!r})\ne.run()"
    )
    log = cairn.folder / "script.log"
    with log.open("w") as output:
        process = subprocess.Popen([sys.executable, "-c", script], env=cairn.env, stderr=output)
    process.log = log
    cairn.started.append(process)
    return process


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_embedded_server_and_its_jobs_end_with_python(cairn, ending):
    script = start_script(cairn, 'echo $$ > "$T/new"; mv "$T/new" "$T/pid"; exec sleep 100')
    job = int(cairn.await_file("pid").read_text())
    server = json.loads((cairn.home / "server.json").read_text())["pid"]
    script.send_signal(ending)
    script.wait()
    eventually(lambda: not is_alive(job) and not is_alive(server), "all to end")
    assert cairn.states() == {"command": "ready"}


def test_a_run_carries_on_across_a_restart_of_the_server(cairn):
    server = cairn.server()
    cairn.worker()
    script = start_script(cairn, f'touch "$T/started"; {until_exists("go")}')
    cairn.await_file("started")
    server.kill()
    server.wait()
    time.sleep(1)  # In which a client that took over would lock the restart out.
    cairn.server()
    cairn.write("go", "")
    assert script.wait(60) == 0
    assert cairn.jobs()["command"]["attempts"] == 1


def test_a_run_takes_over_from_another_that_ends(cairn):
    other = cairn.start("run", cairn.experiment({"j": command(until_exists("go"))}), "--cpus", 1)
    eventually(lambda: (cairn.home / "server.json").exists())
    cairn.await_state("j", "running")
    script = start_script(cairn, "true")
    eventually(lambda: "command" in cairn.states())
    other.terminate()
    assert script.wait(60) == 0
    assert cairn.states() == {"j": "ready", "command": "done"}


def test_a_client_without_the_workspace_needs_the_token_and_the_certificate(cairn, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cairn-server -days 1"
    names = ["-addext", "subjectAltName=DNS:cairn-server", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    cairn.server("--tls-cert", certificate, "--tls-key", key, "--tls-trust", certificate)
    script = "import cairn; print(cairn.Client(patience=0).status())"
    assert cairn.python(script).stdout == "no jobs\n"
    remote = {
        "CAIRN_HOME": str(tmp_path / "elsewhere"),
        "CAIRN_SERVER": json.loads((cairn.home / "server.json").read_text())["address"],
        "CAIRN_TOKEN": (cairn.home / "token").read_text(),
        "CAIRN_TRUST": str(certificate),
    }
    assert cairn.python(script, env=remote).stdout == "no jobs\n"
    assert "token" in cairn.python(script, env=remote | {"CAIRN_TOKEN": "0"}, status=1).stderr
    assert "Unavailable" in cairn.python(script, env=remote | {"CAIRN_TRUST": ""}, status=1).stderr


def test_a_graph_of_many_pieces_arrives_whole(experiment):
    job = experiment.command(run="true", outputs={"out": "out"}, at={"n": 0})
    for n in range(1, 5000):
        job = experiment.command(run=["cp", job.out, "out"], outputs={"out": "out"}, at={"n": n})
    assert len({job.id for job in experiment.plan().jobs}) == 5000


def test_checkpoints_are_found_in_either_format(experiment):
    files = ROOT / "tests/data/returnn-files"
    torch, tf = (
        experiment.average_checkpoints(name, model_dir=files / name / "models", epochs=[1, 2])
        for name in ("torch", "tf")
    )
    publish = emit("publish", output="checkpoints.3", path="third")
    training = experiment.command(
        run=f'mkdir third; cp "$MODELS"/epoch.003.* third; touch config; {publish}',
        env={"MODELS": files / "tf/models"},
        outputs={"returnn_config_file": "config"},
        parts=["checkpoints"],
    )
    experiment.run()
    assert Path(api.PtCheckpoint.of(torch.checkpoint)).name == "average.pt"
    assert Path(api.Checkpoint.of(tf.checkpoint)) == tf.checkpoint.path()
    assert api.Checkpoint.of(training.checkpoints[3]).ckpt_path.name == "epoch.003"
    assert api.ReturnnModel.of(training, 3).model.name == "epoch.003.meta"
    with pytest.raises(api.UsageError, match="not PyTorch's"):
        api.PtCheckpoint.of(tf.checkpoint)
    with pytest.raises(api.UsageError, match="not TensorFlow's"):
        api.Checkpoint.of(torch.checkpoint)


def test_a_later_cell_of_a_notebook_replaces_a_job(client):
    scope = {"api": api, "client": client}
    cells = [
        "e = api.Experiment('e', client=client)",
        "for _ in range(2): e.command(run='false')",
        "e.command(run='true')",
    ]
    for number, cell in enumerate(cells):
        exec(compile(cell, f"<cell {number}>", "exec"), scope)
    assert scope["e"].run().counts == {"done": 1}
    with pytest.raises(api.UsageError, match="already"):
        exec(compile("for n in 1, 2: e.command('n', run=['echo', n])", "<last>", "exec"), scope)
