"""Seconds that other systems take to run /bin/true many times, once they are up."""

import logging
import subprocess
import sys
import tempfile
import time


def xargs(count, slots):
    start = time.perf_counter()
    subprocess.run(["xargs", "-n1", f"-P{slots}", "/bin/true"], input=b"x\n" * count, check=True)
    return time.perf_counter() - start


def true(_):
    return subprocess.call(["/bin/true"])


def dask(count, chained=False):
    import distributed  # Not for HyperQueue, whose worker forks this process for each job.

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with distributed.Client(n_workers=2, threads_per_worker=1, **local) as client:
        client.gather(client.map(true, range(-4, 0)))
        start = time.perf_counter()
        if chained:
            client.get(
                {("job", n): (true, ("job", n - 1) if n else 0) for n in range(count)},
                ("job", count - 1),
            )
        else:
            client.gather(client.map(true, range(count)))
        return time.perf_counter() - start


def hyperqueue(count):
    """None if it does not run. It listens on every address, so it gets a network of its own."""
    inside = 'ip link set lo up && exec "$@"'
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", inside, "sh"]
    try:
        command = [*isolated, sys.executable, __file__, str(count)]
        return float(
            subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=300).split()[-1]
        )
    except (OSError, subprocess.SubprocessError):
        return None


def run_hyperqueue(count):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(2)) as cluster:
        client = cluster.client()
        start = time.perf_counter()
        job = Job(default_workdir=folder)
        for _ in range(count):
            job.program(["/bin/true"], stdout=None, stderr=None)
        assert client.wait_for_jobs([client.submit(job)])
        return time.perf_counter() - start


if __name__ == "__main__":
    print(run_hyperqueue(int(sys.argv[1])))
