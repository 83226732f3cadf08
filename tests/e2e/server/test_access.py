"""Who may reach a server, and how."""

import json
import socket
import sqlite3
import subprocess

from harness import command


def endpoint(cairn):
    return json.loads((cairn.home / "server.json").read_text())


def remote(cairn, **variables):
    """The variables of a client that has no workspace."""
    token = (cairn.home / "token").read_text()
    given = {"CAIRN_SERVER": endpoint(cairn)["address"], "CAIRN_TOKEN": token}
    return {"CAIRN_HOME": str(cairn.folder / "nowhere"), **given, **variables}


def test_the_default_is_loopback_with_a_private_token(cairn):
    cairn.server(), cairn.worker()
    assert endpoint(cairn)["address"].startswith("127.0.0.1:")
    assert (cairn.home / "token").stat().st_mode & 0o777 == 0o600
    file = cairn.experiment({"a": command("echo hello | tee out", outputs={"out": "out"})})
    assert "token" in cairn.says("submit", file, env=remote(cairn, CAIRN_TOKEN="wrong"), status=1)
    assert "token" in cairn.says("worker", env=remote(cairn, CAIRN_TOKEN="wrong"), status=1)
    cairn("run", file, env=remote(cairn))
    for verb in (["get", "a.out"], ["logs", "a"]):
        assert cairn(*verb, env=remote(cairn)).stdout == "hello\n"
    assert not (cairn.folder / "nowhere").exists()


def test_a_worker_on_another_file_system_is_refused(cairn):
    cairn.server()
    assert "mount the same file system" in cairn.says("worker", env=remote(cairn), status=1)


def test_a_second_server_is_refused(cairn):
    cairn.server(), cairn.worker()
    assert "already running" in cairn.says("server", status=1)
    cairn("run", cairn.experiment({"a": command("true")}))


def test_a_newer_database_is_refused_and_left_alone(cairn):
    cairn("run", cairn.experiment({"a": command("true")}))
    database = sqlite3.connect(cairn.home / "cairn.db")
    database.execute("PRAGMA user_version = 99")
    database.close()
    before = (cairn.home / "cairn.db").read_bytes()
    assert "use a newer cairn" in cairn.says("status", status=1)
    assert (cairn.home / "cairn.db").read_bytes() == before


def test_the_users_own_certificate(cairn):
    def make(name):
        arguments = (
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
        )
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            ["openssl", *arguments.split(), *files],
            cwd=cairn.folder,
            check=True,
            capture_output=True,
        )

    make("ours"), make("theirs")
    assert "is not the key of" in cairn.says(
        "server", "--tls-cert", "ours.pem", "--tls-key", "theirs.key", status=2
    )
    cairn.server("--tls-cert", "ours.pem", "--tls-key", "ours.key"), cairn.worker()
    cairn("run", cairn.experiment({"a": command("true")}))
    cairn("status", env=remote(cairn, CAIRN_TRUST=str(cairn.folder / "ours.pem")))


MEET = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    open("out", "w").write(socket.create_server(address).accept()[1][0])
else:
    while socket.socket().connect_ex(address):
        time.sleep(0.05)
"""


def test_beyond_loopback_there_is_tls_and_a_gang_spans_hosts(cairn, two_hosts):
    first, second = two_hosts
    cairn.server("--listen", "10.77.0.1", prefix=first)
    assert endpoint(cairn)["tls"]
    assert (cairn.home / "tls/key.pem").stat().st_mode & 0o777 == 0o600
    cairn.worker("--address", "10.77.0.1", prefix=first)
    cairn.worker("--address", "10.77.0.2", prefix=second)
    job = command(["python", "-c", MEET], outputs={"out": "out"}, needs={"nodes": 2})
    assert cairn.start("run", cairn.experiment({"gang": job}), prefix=second).wait(60) == 0
    assert (cairn.home / "results/e/gang/out").read_text() == "10.77.0.2"
    hello = ["openssl", "s_client", "-alpn", "h2", "-connect", endpoint(cairn)["address"]]
    shown = subprocess.run([*second, *hello], stdin=subprocess.DEVNULL, capture_output=True)
    assert b"cairn-server" in shown.stdout


def test_a_port_in_use_is_an_error(cairn):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "cannot listen" in cairn.says("server", "--listen", listen, status=1)
