"""Who may open the dashboard, and what its routes give. tests/interop has the pages themselves."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
import wave

import numpy as np
import pytest
from by_hand import write_lines, write_wav
from harness import bare, command, emit, eventually


def fetch(url, headers=None, data=None):
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, data, headers or {})
        )
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode(), reply.headers


def ask(link, call, **request):
    query = urllib.parse.urlencode({"request": json.dumps(request)})
    status, text, _ = fetch(link.replace("?", f"api/{call}?{query}&"))
    return json.loads(text) if status == 200 else (status, text)


@pytest.fixture
def link(cairn):
    cairn.server()
    return cairn("ui").stdout.strip()


def test_everything_but_the_empty_pages_needs_a_token(cairn, link):
    base = link.partition("?")[0]
    for route in ["workspace", "viewing-token", "api/ListExperiments", "?token=", "?token=0"]:
        status, text, _ = fetch(base + route)
        assert (status, "cairn ui" in text) == (401, True)
    status, page, headers = fetch(link)
    assert (status, "<title>cairn" in page) == (200, True)
    assert headers["Content-Security-Policy"].startswith("default-src 'self'")
    assert "Set-Cookie" not in headers  # It would go to every port.
    assert fetch(base)[:2] == (200, page)
    token = (cairn.home / "token").read_text().strip()
    assert fetch(base + "api/ListWorkers", {"Authorization": f"Bearer {token}"})[0] == 200


def test_a_link_can_only_look(cairn, link):
    assert ask(link, "Steer", action="ACTION_CANCEL")[0] == 404
    assert ask(link, "GetAssignment", job="a")[0] == 404
    assert fetch(link, data=b"")[0] == 404
    assert fetch(link.replace("?", "../token?"))[0] == 404
    address = json.loads((cairn.home / "server.json").read_text())["address"]
    remote = {"CAIRN_SERVER": address, "CAIRN_TOKEN": link.partition("=")[2]}
    assert "token is missing or wrong" in cairn.says("status", env=remote, status=1)


def test_sweeps_are_folded_and_lists_are_paged(cairn, link):
    first = command("touch o", env={"N": "$n"}, outputs={"o": "o"}) | {"for": {"n": [*range(300)]}}
    cairn("submit", cairn.experiment({"a": first, "b": command("true", env={"O": "$a.o"})}))
    nodes = ask(link, "GetGraph", experiment="e")["nodes"]
    assert [(n["name"], n["axes"], n["needs"], n["counts"]) for n in nodes] == [
        ("a", ["n"], [], [{"state": "JOB_STATE_READY", "count": 300}]),
        ("b", ["n"], [0], [{"state": "JOB_STATE_WAITING", "count": 300}]),
    ]
    page = ask(link, "GetStatus", states=["JOB_STATE_WAITING"], offset=10, limit=2)
    assert [job["name"] for job in page["jobs"]] == ["b[n=10]", "b[n=11]"]
    assert ask(link, "GetGraph", experiment="f")[0] == 404
    assert ask(link, "GetGraph", wrong=1)[0] == 400


def test_long_curves_are_thinned_but_keep_their_spikes(cairn, link):
    point = emit("metric", step=bare("$i"), values={"loss": bare("$((i == 777 ? 99 : 1))")})
    job = command(f"for i in $(seq 2000); do {point}; done", env={"N": "$n"})
    cairn.worker()
    cairn("run", cairn.experiment({"fit": job | {"for": {"n": [1, 2]}}}))
    reply = ask(link, "GetCurves", max_jobs=1, max_points=50)
    [[curve]] = [job["curves"] for job in reply["jobs"]]
    assert reply["has_more"]
    assert len(curve["steps"]) <= 52
    assert {1, 777, 2000} <= set(curve["steps"])


def test_a_link_outlives_a_restart_and_a_taken_port_is_avoided(cairn, link):
    def restart():
        cairn.server()
        return cairn.json("ui")["url"]

    def stop():
        cairn.started[-1].terminate()
        assert cairn.started[-1].wait(10) == 0

    stop()
    assert restart() == link
    stop()
    port = urllib.parse.urlsplit(link).port
    with socket.create_server(("127.0.0.1", port)):
        assert "cannot listen" in cairn.says("server", "--ui", f"127.0.0.1:{port}", status=1)
        assert fetch(restart())[0] == 200


def test_without_a_server_ui_serves_and_lets_runs_come_and_go(cairn):
    assert "no workspace" in cairn.says("ui", status=2)
    cairn("run", cairn.experiment({"a": command("true")}, "first"))
    ui = cairn.start("ui")
    link = eventually(lambda: "Ctrl-C" in ui.log.read_text() and ui.log.read_text().split()[0])
    assert [e["name"] for e in ask(link, "ListExperiments")["experiments"]] == ["first"]
    cairn("run", cairn.experiment({"b": command("echo b")}, "second"))
    assert [e["name"] for e in ask(link, "ListExperiments")["experiments"]] == ["second", "first"]
    ui.send_signal(signal.SIGINT)
    assert ui.wait(10) == 0


def test_beyond_loopback_it_speaks_https(cairn):
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"]).returncode != 0 or not shutil.which("ip"):
        pytest.skip("needs a network namespace and iproute2")
    server = cairn.server(
        "--ui",
        "0.0.0.0:8443",
        "--advertise",
        "127.0.0.1",
        prefix=[*isolated, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"],
    )
    inside = ["nsenter", "--target", str(server.pid), "--user", "--net", "--preserve-credentials"]
    token = (cairn.home / "token").read_text().strip()
    script = f"""import ssl, urllib.request
tls = ssl.create_default_context(cafile={str(cairn.home / "tls/certificate.pem")!r})
tls.check_hostname = False
print(urllib.request.urlopen("https://127.0.0.1:8443/?token={token}", context=tls).status)"""
    assert subprocess.check_output([*inside, sys.executable, "-c", script], env={}) == b"200\n"


def test_it_can_be_turned_off(cairn):
    cairn.server("--ui", "none")
    assert json.loads((cairn.home / "server.json").read_text())["dashboard"] == ""


def test_only_the_audio_of_a_scores_reference_is_served(cairn, link):
    samples = np.random.default_rng(0).integers(-9999, 9999, (8000, 2)).astype("<i2")
    write_wav(cairn.folder / "call.wav", samples / 2**15)
    other = write_wav(cairn.folder / "other.wav", samples / 2**15)
    row = {"id": "a", "audio": "call.wav", "start": 0.25, "end": 0.5, "channel": 1, "text": "b"}
    write_lines(cairn.folder / "right", [row])
    write_lines(cairn.folder / "heard", [row | {"audio": "other.wav", "channel": 0}])
    jobs = {
        "score": {"kind": "score", "with": {"reference": "$right", "hypotheses": "$heard"}},
        "plain": command("true"),
    }
    cairn("submit", cairn.experiment(jobs, inputs={"right": "right", "heard": "heard"}))

    def audio(job, utterance):
        query = urllib.parse.urlencode({"job": job, "utterance": utterance})
        return link.replace("?", f"audio?{query}&")

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(audio("e/score", "a")) as reply, wave.open(reply) as wav:
        assert (wav.getframerate(), wav.readframes(9999)) == (8000, samples[2000:4000, 1].tobytes())
    for job, utterance in [("e/score", "other"), ("e/score", other), ("e/plain", "a")]:
        assert fetch(audio(job, utterance))[0] == 404
    for url in (audio("e/score", "a"), link.replace("?", "word-alignments?job=e/score&")):
        assert fetch(url.partition("&token")[0])[0] == 401
