"""`cairn usage`. Where hours are needed, real attempts get other figures in the database."""

import contextlib
import json
import random
import signal
import sqlite3
import time
from collections import Counter

import pytest
from harness import command, emit, eventually, until_exists

HOUR = 3600
GPUS = ["--gpus", "0,1", "--cpus", 4]


def edit(cairn, statement, *values):
    with contextlib.closing(sqlite3.connect(cairn.home / "cairn.db")) as database, database:
        return database.execute(statement, values).fetchall()


def set_attempt(cairn, job, number=1, **columns):
    changes = ", ".join(f"{name} = ?" for name in columns)
    where = "number = ? AND job = (SELECT job FROM names WHERE name = ?)"
    edit(cairn, f"UPDATE attempts SET {changes} WHERE {where}", *columns.values(), number, job)


def by_name(entries):
    return {entry["name"]: entry["cost"] for entry in entries}


def hours(cost, device="gpu"):
    return {name.removesuffix("_seconds"): time / HOUR for name, time in cost[device].items()}


def row(text, name):
    """The cells of a table's line, without the empty ones."""
    line = next(line for line in text.splitlines() if line.startswith(name + "  "))
    return [cell.strip() for cell in line.split("  ") if cell.strip()][1:]


def test_used_against_requested(cairn):
    needs = {"gpu": 2, "cpu": 4, "mem": "1G", "time": "12h"}
    jobs = {
        "train": command('[ "$CAIRN_ATTEMPT" = 2 ]', needs=needs, retries=1),
        "blind": command("true", needs={"gpu": 1}),
        "honest": command(emit("progress", usage={"gpu_utilization": 0.5}), needs={"gpu": 1}),
    }
    cairn("run", cairn.experiment(jobs), *GPUS)
    measured = {"cpu_seconds": HOUR, "peak_memory_bytes": 1 << 20}
    set_attempt(cairn, "train", 1, seconds=HOUR, gpu_busy_seconds=0, **measured)
    set_attempt(cairn, "train", 2, seconds=10 * HOUR, gpu_busy_seconds=18 * HOUR, **measured)
    set_attempt(cairn, "train", 2, cpu_seconds=21 * HOUR, peak_memory_bytes=512 << 20)
    set_attempt(cairn, "blind", seconds=3 * HOUR, cpu_seconds=0, peak_memory_bytes=0)
    set_attempt(cairn, "honest", seconds=4 * HOUR, **measured)

    usage = cairn.json("usage")
    costs = by_name(usage["jobs"])
    assert list(costs) == ["train", "honest", "blind"]
    train = {"requested": 22, "measured": 22, "used": 18, "estimated": 0, "failed": 2}
    assert hours(costs["train"]) == train
    assert hours(costs["blind"]) == {"requested": 3, "measured": 0, "estimated": 0, "failed": 0}
    assert "peak_memory_bytes" not in costs["blind"]
    total = {"requested": 29, "measured": 26, "used": 20, "estimated": 4, "failed": 2}
    assert hours(usage["total"]) == total
    assert usage["total"] == by_name(usage["experiments"])["e"]
    outcomes = {it["outcome"]: hours(it["cost"])["requested"] for it in usage["outcomes"]}
    assert outcomes == {"succeeded": 27, "error": 2}

    text = cairn("usage").stdout
    assert row(text, "train") == [
        *("22.0", "18.0 (82%)", "2.00", "44.0", "22.0 (50%)", "4.00"),
        *("512M of 1G", "10h00m of 12h00m", "2, 1 failed"),
    ]
    assert row(text, "blind") == ["3.00", "?", "3.00", "0.00 (0%)", "?", "3h00m", "1"]
    assert row(text, "e")[:2] == ["29.0", "~20.0 (77% of 26.0)"]
    assert "train" not in cairn("usage", "--summary").stdout
    assert cairn.json("usage", "blind")["total"] == costs["blind"]

    script = "import cairn; u = cairn.Client().usage(max_jobs=2); b = cairn.Client().usage('blind')"
    shown = "u.total.gpu.used_seconds, list(u.jobs), list(u.outcomes), b.total.gpu.used_seconds"
    assert cairn.python(f"{script}; print({shown})").stdout == (
        "72000.0 ['e/train', 'e/honest'] ['succeeded', 'error'] None\n"
    )


@pytest.mark.parametrize(
    ("settings", "gpu_hours", "cpu_hours"),
    [({"gpu": 1, "gpu_share": 250}, 0.5, 2), ({"gpu": 4, "cpu": 8, "nodes": 3}, 24, 48)],
)
def test_shares_of_a_card_and_gangs(cairn, settings, gpu_hours, cpu_hours):
    cairn("run", cairn.experiment({"a": command("true")}))
    edit(cairn, "UPDATE settings SET json = json_patch(json, ?)", json.dumps(settings))
    set_attempt(cairn, "a", seconds=2 * HOUR)
    total = cairn.json("usage")["total"]
    assert (hours(total)["requested"], hours(total, "cpu")["requested"]) == (gpu_hours, cpu_hours)


def test_since_takes_a_share_of_what_began_before(cairn):
    cairn("run", cairn.experiment({name: command(f"echo {name}") for name in ("old", "long")}))
    noon = 1_700_000_000 // 86400 * 86400 + 12 * HOUR  # 2023-11-14, in UTC.
    set_attempt(cairn, "old", started_unix_seconds=noon - 5 * HOUR, seconds=HOUR)
    set_attempt(cairn, "long", started_unix_seconds=noon - HOUR, seconds=4 * HOUR)
    set_attempt(cairn, "long", cpu_seconds=2 * HOUR)
    for since in ("2023-11-14 13:00", "2023-11-14T12:00:00Z"):
        usage = cairn.json("usage", "--since", since, env={"TZ": "Etc/GMT-1"})
        cpu = hours(usage["total"], "cpu")
        assert (list(by_name(usage["jobs"])), cpu["requested"], cpu["used"]) == (["long"], 3, 1.5)
    assert cairn.json("usage", "--since", "2023-11-01")["total"]["attempts"] == 2
    assert "Nothing has run in that time" in cairn.says("usage", "--since", "7d")
    set_attempt(cairn, "old", started_unix_seconds=time.time() - 2 * HOUR)
    assert list(by_name(cairn.json("usage", "--since", "7d")["jobs"])) == ["old"]
    assert "neither a duration" in cairn.says("usage", "--since", "7", status=2)
    script = (
        "import cairn, datetime as d; print(cairn.Client().usage(since=d.timedelta(7)).job_count)"
    )
    assert cairn.python(script).stdout == "1\n"


def test_each_job_counts_once_in_the_total_however_it_is_shared_or_dropped(cairn):
    """Job N took 2**N seconds, so a sum shows exactly which jobs are in it."""
    chance = random.Random(1)
    named, ran_for = {}, {}
    for name in "abcabd":
        named[name] = chance.choices(range(30), k=12)
        jobs = {f"j{i}": command(f"true {n}") for i, n in enumerate(named[name])}
        cairn("run", cairn.experiment(jobs, name))
        ran_for = dict.fromkeys(named[name], name) | ran_for
    cairn("forget", "c")
    del named["c"]
    for n in ran_for:
        job = "SELECT number FROM jobs WHERE instr(recipe, ?)"
        edit(cairn, f"UPDATE attempts SET seconds = ? WHERE job = ({job})", 2**n, f'"true {n}"')
    payers = {n: [e for e in named if n in named[e]] or [ran_for[n]] for n in ran_for}
    expected = Counter()
    for n, experiments in payers.items():
        expected.update(dict.fromkeys(experiments, 2**n))

    def seconds(cost):
        return cost["cpu"]["requested_seconds"]

    usage = cairn.json("usage")
    assert {e: seconds(cost) for e, cost in by_name(usage["experiments"]).items()} == expected
    assert [it["name"] for it in usage["experiments"] if it["forgotten"]] == ["c"]
    assert seconds(usage["total"]) == sum(2**n for n in ran_for)
    assert usage["shared_job_count"] == sum(len(it) > 1 for it in payers.values()) > 0
    costliest = sorted((2**n for n in ran_for), reverse=True)
    assert [seconds(job["cost"]) for job in usage["jobs"]] == costliest[:20]
    assert len(cairn.json("usage", "--all")["jobs"]) == usage["job_count"] == len(ran_for) > 20
    for targets in ("a", "c", "bcd"):
        chosen = sum(2**n for n in payers if set(payers[n]) & set(targets))
        assert seconds(cairn.json("usage", *targets)["total"]) == chosen
    assert "there is no job 'x'" in cairn.says("usage", "x", status=2)
    assert cairn("complete", "usage", "d").stdout == "d\n"


def test_further_epochs_count_only_for_the_name_that_asks_for_them(cairn):
    job = command('[ "$CAIRN_ATTEMPT" = 2 ]', retries=1)
    for name in ("short", "long"):
        cairn("run", cairn.experiment({name: job}, name))
    for number, (name, length) in enumerate([("short", 10), ("long", 20)], 1):
        edit(cairn, "UPDATE names SET length = ? WHERE name = ?", length, name)
        set_attempt(cairn, name, number, length=length, seconds=number * HOUR)
    costs = by_name(cairn.json("usage")["experiments"])
    assert {e: hours(cost, "cpu")["requested"] for e, cost in costs.items()} == {
        "long": 3,
        "short": 1,
    }


def test_a_lost_attempt_counts_until_it_was_last_known_to_run(cairn):
    server, worker = cairn.server("--lease", "2s"), cairn.worker()
    cairn("submit", cairn.experiment({"a": command(until_exists("go"))}))

    def total():
        return cairn.json("usage")["total"]

    eventually(lambda: total()["cpu"]["requested_seconds"] > 4.2, "two leases")
    running = total()
    assert (running["running_attempts"], running["unreported_attempts"]) == (1, 0)
    assert "used_seconds" not in running["cpu"]
    for process in (server, worker):
        process.send_signal(signal.SIGKILL)
        process.wait()
    [(started,)] = edit(cairn, "SELECT started_unix_seconds FROM attempts")
    lived = time.time() - started
    # As if all this had been a week ago.
    edit(cairn, "UPDATE attempts SET started_unix_seconds = started_unix_seconds - 604800")
    edit(cairn, "UPDATE last_seen SET unix_seconds = unix_seconds - 604800")
    unreached = total()["cpu"]["requested_seconds"]
    assert 0 < unreached < lived

    cairn.server("--lease", "0.5s")
    eventually(lambda: total()["failed_attempts"] == 1, "the loss")
    lost = total()
    assert lost["cpu"]["requested_seconds"] == lost["cpu"]["failed_seconds"] == unreached
    assert (lost["unreported_attempts"], "used_seconds" in lost["cpu"]) == (1, False)
    assert "No worker reported the end of 1 attempt" in cairn.says("usage")
