"""A real Slurm of two nodes on loopback, each with 4 cpus and two make-believe GPUs.

As at many sites, its steps get PMI by default, it kills one that takes more memory than it was
granted, and a plugin has rules for some partitions.
"""

import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import eventually

PROGRAMS = ("munged", "mungekey", "slurmctld", "slurmd", "sbatch", "squeue", "srun")
PATH = os.environ["PATH"] + ":/usr/sbin"
HOST = socket.gethostname().partition(".")[0]

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
SlurmdUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=pmi2
JobSubmitPlugins=lua
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
DefMemPerCPU=100
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=16000 Gres=gpu:2
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=INFINITE State=UP
PartitionName=closed Nodes=n1,n2 MaxTime=INFINITE State=DOWN
PartitionName=preemptible Nodes=n1 PriorityTier=0 GraceTime=60
PartitionName=per_cpu Nodes=n1,n2
PartitionName=per_gpu Nodes=n1,n2
PartitionName=no_memory Nodes=n1,n2
"""

# The partitions per_cpu, per_gpu and no_memory each take one way of asking for memory. Like many
# such plugins, this one does not say why it refuses.
JOB_SUBMIT = """\
function slurm_job_submit(job, partitions, user)
  local way = job.min_mem_per_node and "per_node" or job.min_mem_per_cpu and "per_cpu"
    or job.mem_per_tres and "per_gpu" or "no_memory"
  local is_strict = {per_cpu = true, per_gpu = true, no_memory = true}
  return is_strict[job.partition or ""] and job.partition ~= way and slurm.ERROR or slurm.SUCCESS
end

function slurm_job_modify(request, job, partitions, user)
  return slurm.SUCCESS
end
"""


def why_not():
    """The reason why Slurm cannot be started on this machine, or None if it can."""
    if os.geteuid() != 0:
        return "starting Slurm needs root"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"{missing[0]} is missing (Debian: slurmctld, slurmd, slurm-client and munge)"
    try:
        if ipaddress.ip_address(socket.gethostbyname(HOST)).is_loopback:
            return None
    except OSError:
        pass
    return f"Slurm would listen beyond loopback, as the name {HOST} does not resolve to it"


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Slurm:
    """The cluster's daemons. Calling it runs one of Slurm's commands, and gives the output."""

    def __init__(self):
        # Sockets need a short path, and munge one that all may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.env = {"PATH": PATH, "SLURM_CONF": str(self.folder / "slurm.conf")}
        self.daemons = {}

    def __call__(self, *words):
        words = list(map(str, words))
        result = subprocess.run(words, env=self.env, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self):
        folder = self.folder
        text = CONFIGURATION.format(host=HOST, folder=folder, ports=free_ports(3))
        (folder / "slurm.conf").write_text(text)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (folder / "job_submit.lua").write_text(JOB_SUBMIT)
        for name in ("state", "spool-n1", "spool-n2"):
            (folder / name).mkdir()
        self("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        self.start_daemon("munged", "munged", "--foreground", *options)
        eventually((folder / "munge.sock").exists, "munge")
        self.start_daemon("slurmctld", "slurmctld", "-D", "-c")
        for node in ("n1", "n2"):
            self.start_daemon(node, "slurmd", "-D", "-N", node)
        self.await_idle()

    def start_daemon(self, name, *words):
        with (self.folder / f"{name}.log").open("a") as log:
            self.daemons[name] = subprocess.Popen(words, env=self.env, stdout=log, stderr=log)

    def await_idle(self):
        def states():
            return self("sinfo", "--noheader", "--Node", "--partition=main", "--format=%t").split()

        eventually(lambda: states() == ["idle", "idle"], "two idle nodes")

    def forget_everything(self):
        """Restarts the controller without its saved state."""
        self.daemons["slurmctld"].kill()
        self.daemons["slurmctld"].wait()
        self.start_daemon("slurmctld", "slurmctld", "-D", "-c")
        self.await_idle()

    def queue(self, states="PENDING,CONFIGURING,RUNNING,COMPLETING"):
        """The names of the jobs, by id."""
        text = self("squeue", "--noheader", f"--states={states}", "--sort=i", "--format=%A %j")
        return dict(line.split() for line in text.splitlines())

    def clear(self):
        if jobs := self.queue():
            self("scancel", *jobs)
        eventually(lambda: not self.queue(), "an empty queue")

    def close(self):
        for daemon in reversed(self.daemons.values()):
            daemon.kill()
            daemon.wait()
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()[-2000:]}")
        shutil.rmtree(self.folder)
