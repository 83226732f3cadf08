"""Placement, limits and gangs, on real workers."""

import json
import os
import resource
import signal

import pytest
from harness import command, eventually, is_alive, until_exists

OUT = {"out": "out"}


def sweep(job, count):
    job["with"].setdefault("env", {})["N"] = "$n"
    return job | {"for": {"n": list(range(count))}}


def test_each_gpu_has_one_owner_at_a_time(cairn):
    run = """for gpu in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do mkdir "$T/$gpu" || exit; done
sleep 0.05; echo "$CUDA_VISIBLE_DEVICES" > out
for gpu in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do rmdir "$T/$gpu"; done"""
    jobs = {
        "one": sweep(command(run, outputs=OUT, needs={"gpu": 1}), 8),
        "two": sweep(command(run + "\n", outputs=OUT, needs={"gpu": 2}), 3),
    }
    cairn("run", cairn.experiment(jobs), "--cpus", 8, "--gpus", "3,5,7")
    seen = {path.read_text().strip() for path in cairn.home.glob("results/e/one*/out")}
    assert seen == {"3", "5", "7"}
    assert len(cairn.get("two[n=0].out").split(",")) == 2


@pytest.mark.parametrize("needs", [{"cpu": 2}, {"mem": "600M"}])
def test_cpus_and_memory_are_not_overbooked(cairn, needs):
    alone = sweep(command('mkdir "$T/busy" && sleep 0.01 && rmdir "$T/busy"', needs=needs), 40)
    cairn("run", cairn.experiment({"a": alone}), "--cpus", 3, "--mem", "1G")


def test_an_absent_gpu_is_an_error(cairn):
    file = cairn.experiment({"a": command("true", needs={"gpu": 1}), "b": command(":")})
    assert "no worker could ever fit this" in cairn.says("run", file, "--gpus", "none", status=1)
    assert cairn.states() == {"a": "failed", "b": "done"}


def test_an_absent_gpu_is_an_error_before_the_jobs_ahead_have_ended(cairn):
    jobs = {
        "prepare": command(f"{until_exists('go')}; touch out", outputs={"out": "out"}),
        "train": command("true", env={"IN": "$prepare.out"}, needs={"gpu": 1}),
    }
    run = cairn.start("run", cairn.experiment(jobs), "--gpus", "none")
    eventually(lambda: "has no GPU" in run.log.read_text(), "the refusal")
    cairn.write("go", "")
    assert run.wait() == 1
    assert cairn.states() == {"prepare": "done", "train": "failed"}
    cairn("run", "e.yaml", "--gpus", "0")


def test_gpus_are_discovered_and_chosen_by_memory_and_label(cairn, nvml):
    cairn.server()
    cairn.worker("--label", "fast", env=nvml)
    gpus = cairn.json("worker", "list")["workers"][0]["resources"]["gpus"]
    assert [(gpu["id"], gpu["memory_bytes"] >> 30) for gpu in gpus] == [("0", 80), ("1", 16)]
    show = 'echo "$CAIRN_GPU_NUMBERS" > out # '
    jobs = {
        "small": command(show + "small", outputs=OUT, needs={"gpu": 1, "labels": ["fast"]}),
        "large": command(show + "large", outputs=OUT, needs={"gpu": 1, "gpu_mem": "40G"}),
        "huge": command("true", needs={"gpu": 1, "gpu_mem": "100G"}),
        "picky": command(":", needs={"labels": ["slow"]}),
    }
    cairn("submit", cairn.experiment(jobs))
    cairn("wait", "small", "large")
    assert (cairn.get("small.out"), cairn.get("large.out")) == ("1", "0")
    assert "no worker could ever fit this" in cairn.says("why", "huge")
    assert "lacks the label slow" in cairn.says("why", "picky")
    assert "no GPU '2'" in cairn.says("worker", "--gpus", "2", env=nvml, status=2)


def test_two_workers_that_find_the_same_gpu_do_not_share_it(cairn, nvml):
    cairn.server()
    for _ in range(2):
        cairn.worker(env=nvml | {"CUDA_VISIBLE_DEVICES": "1"})
    job = command('mkdir "$T/busy" && sleep 0.05 && rmdir "$T/busy"', needs={"gpu": 1})
    cairn("run", cairn.experiment({"a": sweep(job, 6)}))


def test_memory_is_limited_over_the_whole_tree_and_grows_on_retry(cairn):
    hog = "python -c 'import time; x = b\"x\" * (60 << 20); time.sleep(1.5)'"
    pair = f"{hog} & {hog}; wait"
    jobs = {
        "strict": command(pair, needs={"mem": "100M"}),
        "growing": command(pair + " ", needs={"mem": "100M"}, retries=1),
    }
    assert "out of memory" in cairn.says("run", cairn.experiment(jobs), status=1)
    assert cairn.outcomes("strict") == ["out_of_memory"]
    assert cairn.outcomes("growing") == ["out_of_memory", "succeeded"]


FORKS = """
import os, sys, time
shared = b"x" * (int(sys.argv[1]) << 20)
for _ in range(4):
    if os.fork() == 0:
        own = b"y" * (int(sys.argv[2]) << 20)
        os.mkdir(f"ready-{os.getpid()}")
        while len(os.listdir()) < 4:
            time.sleep(0.02)
        time.sleep(1.5)
        os._exit(0)
for _ in range(4):
    os.wait()
"""


def test_peak_memory_adds_up_processes_and_counts_shared_pages_once(cairn):
    jobs = {
        f"{name}_{limit}": command(["python", "-c", FORKS, *sizes, limit], needs=needs)
        for name, sizes in {"shared": ["120", "0"], "own": ["0", "30"]}.items()
        for limit, needs in {"free": {}, "roomy": {"mem": "2G"}, "tight": {"mem": "200M"}}.items()
    }
    cairn("run", cairn.experiment(jobs), "--cpus", 6, "--mem", "8G")
    for name in jobs:
        assert 120 <= cairn.json("info", name)["attempts"][0]["peak_memory_bytes"] >> 20 < 170, name


def test_time_is_limited_and_grows_up_to_a_cap(cairn):
    note = 'cat "$CAIRN_JOB" > "$T/job-$CAIRN_ATTEMPT"; trap "exit 0" TERM; sleep 100 & wait'
    job = command(note, needs={"time": "0.15s"}, retries=4)
    assert "out of time" in cairn.says("run", cairn.experiment({"a": job}), status=1)
    assert cairn.outcomes("a") == ["out_of_time"] * 5
    files = [json.loads((cairn.folder / f"job-{n}").read_text()) for n in range(1, 6)]
    assert [file["needs"]["time_seconds"] for file in files] == [0.15, 0.3, 0.6, 1.2, 1.2]


def test_silence_ends_a_hang_but_not_a_talkative_job(cairn):
    jobs = {
        "hung": command("echo once; sleep 100", needs={"silence": "0.5s"}),
        "talkative": command(
            "for i in $(seq 25); do echo; sleep 0.1; done", needs={"silence": "2s"}
        ),
    }
    cairn("run", cairn.experiment(jobs), status=1)
    assert (cairn.outcomes("hung"), cairn.outcomes("talkative")) == (["silent"], ["succeeded"])


def test_a_worker_short_of_descriptors_waits(cairn):
    cairn.server()
    worker = cairn.worker()
    limits = resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    cairn("submit", cairn.experiment({"a": command('echo "$CAIRN_ATTEMPT" > out', outputs=OUT)}))
    eventually(lambda: "short of" in worker.log.read_text())
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, limits)
    cairn("wait")
    assert (cairn.get("a.out"), cairn.outcomes("a")) == ("1", ["succeeded"])


def limited(option):
    return ["sh", "-c", f'ulimit {option}; exec "$@"', "sh"]


def test_a_worker_with_more_cpus_than_open_files_runs_fewer_jobs_at_once(cairn):
    cairn.server()
    assert cairn.start("worker", prefix=limited("-n 20")).wait(60) == 1
    assert "too few for a job; raise `ulimit -n`" in cairn.started[-1].log.read_text()
    worker = cairn.worker("--cpus", 60, prefix=limited("-n 64"))
    cairn("run", cairn.experiment({"a": sweep(command("sleep 0.05; touch out", outputs=OUT), 70)}))
    assert "jobs at once; raise `ulimit -n`" in worker.log.read_text()
    assert {job["attempts"] for job in cairn.jobs().values()} == {1}


def test_jobs_that_a_worker_has_no_files_for_go_to_another(cairn):
    cairn.server(), cairn.worker("--cpus", 8, prefix=limited("-n 40"))
    job = command(f'echo >> "$T/starts"; {until_exists("go")}')
    cairn("submit", cairn.experiment({"a": sweep(job, 8)}))
    cairn.await_file("starts")
    cairn.worker("--cpus", 8, prefix=limited("-S -n 24"))
    eventually(lambda: len(cairn.lines("starts")) == 8, "all to run at once")
    cairn.write("go", "")
    cairn("wait")


def test_a_worker_whose_slots_hold_the_last_descriptors_gives_some_up(cairn):
    cairn.server()
    worker = cairn.worker("--cpus", 12)
    job = command(f'echo >> "$T/starts"; {until_exists("go")}')
    cairn("submit", cairn.experiment({"a": sweep(job, 12)}))
    eventually(lambda: len(cairn.lines("starts")) == 12, "all to run at once")
    cairn.write("go", "")
    cairn("wait")
    in_use = {int(name) for name in os.listdir(f"/proc/{worker.pid}/fd")}
    first_free = min(set(range(len(in_use) + 1)) - in_use)
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (first_free, first_free))
    cairn("run", cairn.experiment({"b": sweep(command("true"), 12)}), timeout=60)


def test_a_job_that_was_sent_early_is_said_to_start_once_and_when_it_does(cairn):
    jobs = {
        "quick": sweep(command("touch out", outputs=OUT), 6),
        "all": command("touch out", env={"IN": "$quick.out"}, outputs=OUT, over=["n"]),
        "slow": sweep(command("sleep 0.6", env={"IN": "$all.out"}), 3),
    }
    lines = [
        line.split() for line in cairn.says("run", cairn.experiment(jobs), "--cpus", 1).splitlines()
    ]
    events = [words[:2] for words in lines if words[1:] and words[1].startswith("slow")]
    starts = [name for word, name in events if word == "started"]
    assert starts and len(starts) == len(set(starts))
    assert {word for word, _ in events} == {"started", "done"}
    assert [word for word, _ in events[:2]] != ["started", "started"]


def test_a_worker_on_which_nothing_starts_is_set_aside(cairn):
    cairn.write("bin/tool", "#!/bin/sh\n").chmod(0o755)
    cairn.server()
    cairn.worker("--name", "broken", "--cpus", 1)
    cairn.worker(
        "--name", "sound", "--cpus", 2, env={"PATH": f"{cairn.folder}/bin:{cairn.env['PATH']}"}
    )
    cairn("run", cairn.experiment({"a": sweep(command(["tool"]), 40)}))
    states = {worker["name"]: worker["state"] for worker in cairn.json("worker", "list")["workers"]}
    assert states == {"broken": "set aside", "sound": "active"}


def test_a_typo_sets_no_worker_aside(cairn):
    cairn.server(), cairn.worker(), cairn.worker()
    cairn("run", cairn.experiment({"a": sweep(command(["no-such-tool"]), 20)}), status=1)
    assert {worker["state"] for worker in cairn.json("worker", "list")["workers"]} == {"active"}


def test_brief_jobs_do_not_wait_behind_a_long_one(cairn):
    run = f'[ "$N" != 20 ] || {{ touch "$T/stuck"; {until_exists("go")}; }}'
    cairn.server(), cairn.worker("--cpus", 1)
    cairn("submit", cairn.experiment({"a": sweep(command(run), 60)}))
    cairn.await_file("stuck")
    cairn.worker("--cpus", 1)
    eventually(lambda: cairn.json("status", "--summary")["counts"].get("done") == 59)
    cairn.write("go", "")
    cairn("wait")
    assert {job["attempts"] for job in cairn.jobs().values()} == {1}


ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
names = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "WORKER"]
seen = [None] * dist.get_world_size()
dist.all_gather_object(seen, "".join(os.environ[name] for name in names))
open("out", "w").write(f"{total.item()} {' '.join(seen)}")
dist.destroy_process_group()
"""


def test_a_torch_distributed_script_runs_unchanged(cairn):
    cairn.server()
    cairn.worker(env={"WORKER": "a", "GLOO_SOCKET_IFNAME": "lo"})
    job = command(["python", "-c", ALL_REDUCE], outputs=OUT, needs={"nodes": 2}, ranks=4)
    cairn("submit", cairn.experiment({"gang": job}))
    assert "only 1 of the workers" in cairn.says("why", "gang")
    cairn.worker(env={"WORKER": "b", "GLOO_SOCKET_IFNAME": "lo"})
    cairn("wait")
    assert cairn.get("gang.out") == "10 0042a 1142a 2042b 3142b"


def test_when_one_rank_fails_all_stop_and_it_is_the_one_shown(cairn):
    run = f"""echo $$ > "$T/new-$RANK"; mv "$T/new-$RANK" "$T/pid-$RANK"
if [ "$RANK" = 3 ]; then {"; ".join(until_exists(f"pid-{rank}") for rank in range(3))}
echo the real cause; exit 7; fi
trap 'echo a consequence; exit 1' TERM; sleep 1000 & wait"""
    cairn.server(), cairn.worker(), cairn.worker()
    file = cairn.experiment({"gang": command(run, needs={"nodes": 2}, ranks=4)})
    shown = cairn.says("run", file, status=1)
    assert "rank 3: exit status 7" in shown and "the real cause" in shown
    assert "a consequence" not in shown
    assert not any(is_alive(int(cairn.lines(f"pid-{rank}")[0])) for rank in range(4))


def test_a_gang_that_loses_a_worker_runs_again_without_a_retry(cairn):
    # Rank 0 notices the loss at once, as a collective would, and fails long before any lease ends.
    run = f"""[ "$CAIRN_ATTEMPT" = 2 ] && exit
[ "$RANK" = 1 ] && touch "$T/started" && sleep 1000
{until_exists("lost")}; exit 1"""
    cairn.server("--lease", "4s"), cairn.worker()
    second = cairn.worker()
    cairn("submit", cairn.experiment({"gang": command(run, needs={"nodes": 2})}))
    cairn.await_file("started")
    second.send_signal(signal.SIGKILL)
    cairn.write("lost", "")
    cairn.worker()
    cairn("wait")
    assert cairn.outcomes("gang") == ["worker_lost", "succeeded"]
