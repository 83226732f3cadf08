"""The metrics, and the command lines of the files under deploy/."""

import configparser
import re
import shlex
import shutil
import subprocess
import urllib.request

import grpc
import pytest
import yaml
from gpu_driver import Process
from harness import ROOT, command, until_exists

DEPLOY = ROOT / "deploy"


def scrape(server):
    url = re.search(r"metrics are at (\S+)", server.log.read_text())[1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        samples = [line for line in reply.read().decode().splitlines() if line.startswith("cairn_")]
    return {name[6:]: float(value) for name, value in (line.rsplit(" ", 1) for line in samples)}


def test_metrics_count_shares_and_cards_that_others_use(cairn, driver):
    driver.run(driver.cards[0], Process(1))
    server = cairn.server("--metrics", "127.0.0.1:0")
    job = command(until_exists("go"), env={"N": "$n"}, needs={"gpu": 0.25}) | {
        "for": {"n": [1, 2, 3]}
    }
    cairn.worker("--cpus", 2, "--gpus", "0,1", env=driver.env)
    cairn("submit", cairn.experiment({"job": job}))
    expected = {"queued_gpus": 0.25, "used_gpus": 0.5, "offered_gpus": 2, "unavailable_gpus": 1}
    expected |= {'attempts_total{outcome="stalled"}': 0}
    assert expected.items() <= scrape(server).items()


def on_loopback(words):
    """The same command line, with free ports on this machine."""
    words = [re.sub(r"0\.0\.0\.0(:\d+)?", "127.0.0.1:0", word) for word in words]
    return [re.sub(r"(?<=--advertise=).*|\$\(POD_IP\)", "127.0.0.1", word) for word in words]


def runs_a_job(cairn, server_words, worker_words):
    assert (server_words[0], worker_words[0]) == ("server", "worker")
    server = cairn.server(*on_loopback(server_words[1:]))
    worker = cairn.worker(*on_loopback(worker_words[1:]))
    cairn("run", cairn.experiment({"job": command("true")}))
    worker.terminate()
    assert worker.wait() == 0
    return server


def test_metrics_follow_the_queue_and_the_workers(cairn):
    server = cairn.server("--metrics", "127.0.0.1:0")
    job = command(until_exists("go"), env={"N": "$n"}, needs={"gpu": 1, "mem": "1G"})
    jobs = {"secret": job | {"for": {"n": [1, 2, 3]}}, "broken": command("false")}
    cairn("submit", cairn.experiment(jobs))
    expected = {'jobs{state="ready"}': 4, "queued_gpus": 3, "queued_cpus": 4, "alarm": 0}
    expected |= {"queued_memory_bytes": 3 << 30, 'workers{state="active"}': 0}
    assert expected.items() <= scrape(server).items()

    cairn.worker("--cpus", 4, "--gpus", "0,1")
    cairn.await_state("broken", "failed")
    expected = {"queued_gpus": 1, "used_gpus": 2, "offered_gpus": 2, "used_cpus": 2}
    expected |= {'jobs{state="running"}': 2, 'workers{state="active"}': 1, "offered_cpus": 4}
    assert expected.items() <= scrape(server).items()

    cairn.write("go", "")
    cairn("wait", status=1)
    now = scrape(server)
    expected = {'attempts_total{outcome="succeeded"}': 3, 'attempts_total{outcome="error"}': 1}
    expected |= {"dispatch_latency_seconds_count": 4, "used_gpus": 0}
    expected |= {'dispatch_latency_seconds_bucket{le="+Inf"}': 4}
    assert expected.items() <= now.items()
    assert now["dispatch_latency_seconds_sum"] > 0
    assert "secret" not in str(now)


@pytest.mark.parametrize("flag", ["--metrics", "--health"])
def test_a_port_that_is_taken_stops_the_server(cairn, flag):
    address = re.search(r" at (\S+);", cairn.server().log.read_text())[1]
    other = {"CAIRN_HOME": str(cairn.folder / "other")}
    assert "a free port" in cairn.says("server", flag, address, env=other, status=1)


def test_the_kubernetes_pods_work_together_and_answer_their_probes(cairn):
    def pod(name):
        *_, deployment = yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
        return deployment["spec"]["template"]["spec"]["containers"][0]

    container = pod("server.yaml")
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert f"--health=0.0.0.0:{container[probe]['grpc']['port']}" in container["args"]
    server = runs_a_job(cairn, container["args"], pod("workers.yaml")["args"])

    address = re.search(r"answered at (\S+)", server.log.read_text())[1]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        serving = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == serving
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            channel.unary_unary("/cairn.v1.ClientService/ListWorkers")(b"", timeout=60)
    names = re.findall(r"cairn_(\w+)", (DEPLOY / "kubernetes/autoscaling.yaml").read_text())
    assert names
    assert set(names) <= set(scrape(server))


def test_the_compose_services_work_together(cairn):
    services = yaml.safe_load((DEPLOY / "container/compose.yaml").read_text())["services"]
    assert services["worker"]["command"] == services["gpu-worker"]["command"]
    runs_a_job(cairn, services["server"]["command"], services["worker"]["command"])


def test_the_dashboard_is_open_to_the_outside_of_its_container():
    server = yaml.safe_load((DEPLOY / "container/compose.yaml").read_text())["services"]["server"]
    assert "--ui=0.0.0.0:8443" in server["command"]
    assert "127.0.0.1:8443:8443" in server["ports"]
    _, service, deployment = yaml.safe_load_all((DEPLOY / "kubernetes/server.yaml").read_text())
    assert "--ui=0.0.0.0:8443" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    assert 8443 in [entry["port"] for entry in service["spec"]["ports"]]


def test_the_systemd_units_work_together(cairn):
    def words(name):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read(DEPLOY / f"systemd/cairn-{name}.service")
        return shlex.split(unit["Service"]["ExecStart"])[1:]

    runs_a_job(cairn, words("server"), words("worker"))
    assert "--dry-run" in cairn.says(*words("slurm"), "--help")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is missing")
def test_systemd_accepts_the_units(cairn):
    units = [
        cairn.write(
            unit.name, unit.read_text().replace("%h/.local/bin/cairn", shutil.which("cairn"))
        )
        for unit in DEPLOY.glob("systemd/*.service")
    ]
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "cairn-" not in result.stderr
