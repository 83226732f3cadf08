"""The end of a log is short, however its lines end."""

from harness import command

LONGEST_LINE = 256 << 10


def test_tails(cairn):
    cairn("run", cairn.experiment({"a": command("true")}))
    [log] = cairn.home.glob("store/*/*/attempt-1.log")
    cases = [
        (b"a\nb\nc\n", b"b\nc\n"),
        (b"a\nb\nc", b"b\nc"),
        (b"a\nb\n\n", b"b\n\n"),
        (b"a\r\nb\r\nc\r\n", b"b\r\nc\r\n"),
        (b"a\r\r\nb\r\r\nc\r\r\n", b"b\r\r\nc\r\r\n"),
        (b"a\nb\n\rc", b"b\n\rc"),
        (b"step\r" * 200_000 + b"99%\r100%\r", b"99%\r100%\r"),
        (b"a\n" + b"x" * 100_000 + b"\nc\n", b"x" * 100_000 + b"\nc\n"),
        (b"x" * 3_000_000, b"x" * LONGEST_LINE),
        (b"\r" * 3_000_000, b"\r" * LONGEST_LINE),
        (b"only\n", b"only\n"),
        (b"", b""),
    ]
    for whole, tail in cases:
        log.write_bytes(whole)
        assert cairn("logs", "a", "-n", 2, text=False).stdout == tail
        assert len(cairn("info", "a", "--json").stdout) < 20_000
