"""The webhook, mail and the command, against receivers on this machine."""

import base64
import email
import email.policy
import json
import re
import select
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from harness import ROOT, command, eventually, is_alive

PATH = "/hooks/SECRET%2Fa+b?token=SECRET"
NASTY = "<!channel> ``` @all $(touch $T/run) `touch $T/run` =?x?= grüße\r\nBcc: x@y\n.\n"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, self.headers, json.loads(body)))
        self.server.may_answer.wait(60)
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.end_headers()
        self.wfile.write(f"nothing at {self.path}".encode())

    def do_CONNECT(self):
        """As a proxy, whose tunnels all lead to the test's own receiver."""
        self.server.posts.append((self.path, self.headers, None))
        with socket.create_connection(self.server.tunnel_end) as other:
            self.send_response(200)
            self.end_headers()
            ends = {self.connection: other, other: self.connection}
            while data := (end := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[end].sendall(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver(cairn):
    """Starts one; with a `certified` name it speaks TLS, under the certificate `.authority`."""
    cairn.env = {k: v for k, v in cairn.env.items() if not k.lower().endswith("_proxy")}
    servers = []

    def start(certified=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
        server.posts, server.statuses, server.may_answer = [], [], threading.Event()
        server.may_answer.set()
        server.origin = f"http{'s' if certified else ''}://127.0.0.1:{server.server_port}"
        if certified:
            server.authority = str(cairn.folder / f"{server.server_port}.pem")
            request = "openssl req -x509 -newkey ed25519 -nodes -days 2 -subj /CN=test -addext"
            files = ["-keyout", cairn.folder / "key", "-out", server.authority]
            words = [*request.split(), f"subjectAltName={certified}", *files]
            subprocess.run(words, check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(server.authority, cairn.folder / "key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.may_answer.set()
        server.shutdown()
        server.server_close()


def configure(cairn, **settings):
    cairn.write(".cairn/site.yaml", json.dumps({"notify": settings}))


def sendmail(cairn):
    script = '#!/bin/sh\nprintf "%s\\n" "$@" > "$T/arguments"; cat > "$T/mail"'
    cairn.write("sendmail", script).chmod(0o755)
    return str(cairn.folder / "sendmail")


def read_mail(cairn):
    raw = (cairn.folder / "mail").read_bytes()
    assert raw.isascii() and max(map(len, raw.splitlines())) <= 998
    return email.message_from_bytes(raw, policy=email.policy.strict)


def test_a_jobs_text_stays_text_in_every_channel(cairn, receiver):
    hook = receiver()
    configure(
        cairn,
        webhook=hook.origin.replace("//", "//anna:p%40ss@") + PATH,
        command='cat > "$T/input"',
        mail="anna@example.org, ben",
        sendmail=sendmail(cairn) + " -v",
        **{"from": "lab@example.org"},
    )
    job = command("false", env={"X": "$x"})
    shown = NASTY.partition("\r")[0]
    cairn("run", cairn.experiment({"a": job | {"for": {"x": [NASTY]}}}), status=1)

    subject, _, body = (cairn.folder / "input").read_text().partition("\n\n")
    assert shown in body.replace("\\", "") and not list(cairn.folder.rglob("run"))
    suggested = re.search(r"cairn info .*", body)[0]
    shell = subprocess.run(["bash", "-c", suggested], env=cairn.env, capture_output=True, text=True)
    assert (shell.returncode, "grüße" in shell.stdout) == (0, True)

    [(path, headers, posted)] = hook.posts
    assert (path, headers["Content-Type"], list(posted)) == (PATH, "application/json", ["text"])
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"anna:p@ss").decode()
    title, code, rest = posted["text"].split("```")
    assert (title, rest, "<" in code, "＜!channel>" in code) == (subject + "\n", "", False, True)  # noqa: RUF001

    mail = read_mail(cairn)
    assert cairn.lines("arguments") == [
        *("-v", "-i", "-f", "lab@example.org", "--", "anna@example.org", "ben")
    ]
    assert (mail["Subject"], mail["Bcc"], mail.get_content()) == (f"[cairn] {subject}", None, body)
    assert mail["Message-ID"].startswith(f"<{headers['Idempotency-Key']}@")


def test_a_hanging_receiver_holds_up_neither_jobs_nor_other_channels(cairn, receiver):
    hook = receiver()
    hook.may_answer.clear()
    hook.statuses = [503]
    configure(cairn, webhook=hook.origin + PATH, command='head -1 >> "$T/told"', timeout="1h")
    server, _ = cairn.server(), cairn.worker()
    for name in "ab":
        cairn("run", cairn.experiment({"job": command(f"echo {name}")}, name))
    eventually(lambda: len(cairn.lines("told")) == 2 and hook.posts)
    assert len(hook.posts) == 1
    hook.may_answer.set()
    eventually(lambda: server.log.read_text().count("sent by webhook") == 2)
    assert sorted(posted["text"][0] for _, _, posted in hook.posts) == ["a", "a", "b"]
    assert len({headers["Idempotency-Key"] for _, headers, _ in hook.posts}) == 2
    log = server.log.read_text()
    assert "127.0.0.1 answered with status 503" in log and "SECRET" not in log


def test_the_test_says_what_is_wrong_with_each_channel(cairn, receiver):
    assert "nowhere to send it" in cairn.says("notify", "test", status=2)
    assert not cairn.home.exists()
    hook = receiver()
    hook.statuses = [404]
    hanging = 'sleep 600 & echo $! > "$T/child"; wait'
    absent = str(cairn.folder / "absent")
    configure(
        cairn, webhook=hook.origin + PATH, command=hanging, mail="a", sendmail=absent, timeout="2s"
    )
    said = cairn.says("notify", "test", status=1)
    for cause in ("status 404; check the URL", "took longer than 2", "as `sendmail` in site.yaml"):
        assert cause in said
    assert "SECRET" not in said
    eventually(lambda: not is_alive(int(cairn.lines("child")[0])))

    hook.may_answer.clear()
    configure(cairn, webhook=hook.origin + PATH, timeout="0.2s")
    assert "took longer than 0.2s" in cairn.says("notify", "test", status=1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configure(cairn, webhook=f"http://127.0.0.1:{closed.getsockname()[1]}{PATH}")
        said = cairn.says("notify", "test", status=1)
    assert "cannot reach 127.0.0.1" in said and "SECRET" not in said


def test_a_server_sends_the_test_from_its_own_environment(cairn):
    configure(cairn, command=["sh", "-c", 'echo "$WHERE $CAIRN_NOTIFY_EVENT" > "$T/told"'])
    cairn.server(env={"WHERE": "server"})
    [finding] = cairn.json("notify", "test", env={"WHERE": "client"})["findings"]
    assert (finding["subject"], finding["ok"]) == ("command", True)
    assert cairn.lines("told") == ["server test"]


def test_certificates_are_checked(cairn, receiver):
    right, wrong = receiver("IP:127.0.0.1"), receiver("DNS:other.invalid")
    cairn.env = {k: v for k, v in cairn.env.items() if not k.startswith("SSL_CERT_")}
    for hook, trusted in [(right, {}), (wrong, {"SSL_CERT_FILE": wrong.authority})]:
        configure(cairn, webhook=hook.origin + PATH)
        assert "is not trusted" in cairn.says("notify", "test", env=trusted, status=1)
        assert hook.posts == []
    configure(cairn, webhook=right.origin + PATH)
    right.statuses = [204]
    cairn("notify", "test", env={"SSL_CERT_FILE": right.authority})
    assert right.posts[0][2]["text"].startswith("This is a test")


def test_a_proxy_is_used_and_does_not_see_the_secret(cairn, receiver):
    hook, proxy = receiver("IP:127.0.0.1"), receiver()
    proxy.tunnel_end = hook.server_address
    configure(cairn, webhook=hook.origin + PATH)
    env = {"SSL_CERT_FILE": hook.authority, "HTTPS_PROXY": proxy.origin}
    cairn("notify", "test", env=env)
    cairn("notify", "test", env=env | {"no_proxy": "localhost, 127.0.0.1"})
    assert [path for path, _, _ in proxy.posts] == [f"127.0.0.1:{hook.server_port}"]
    assert [path for path, _, _ in hook.posts] == [PATH, PATH]


def test_the_manuals_settings_are_valid(cairn):
    text = re.search(
        r"```yaml\n(.*?)```", (ROOT / "docs/running/notifications.md").read_text(), re.S
    )[1]
    assert set(yaml.safe_load(text)["notify"]) == {"webhook", "mail", "command"}
    cairn.write(".cairn/site.yaml", text)
    assert cairn.json("plan", cairn.experiment({"a": command("true")}))["counts"] == {"new": 1}
