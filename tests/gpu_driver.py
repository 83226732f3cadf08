"""A machine's GPUs, as e2e/gpus/nvml_stand_in.c shows them. A test may change them at any time."""

import shutil
import subprocess
import uuid
from dataclasses import dataclass, field

from harness import ROOT

MIB = 1 << 20
# Codes of nvml.h.
NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST, RESET_REQUIRED = 3, 4, 15, 16
PROHIBITED, EXCLUSIVE_PROCESS = 2, 3
NO_INSTANCE = 0xFFFFFFFF
# Above the kernel's largest process id, as one of another PID namespace may well be.
ELSEWHERE = 5_000_000


@dataclass
class Process:
    pid: int
    mib: int = 2000
    name: str = ""  # NVML knows none for a process of another namespace.
    busy: int = 0  # In percent.
    lists: tuple = ("compute",)  # Also "graphics" and "mps". With none, it only takes memory.


@dataclass
class Card:
    """A card or a MIG slice. `facts` has further keys of the stand-in, such as `error`."""

    mib: int = 81559
    name: str = "NVIDIA H100 80GB HBM3"
    uuid: str = ""
    processes: list = field(default_factory=list)
    slices: dict | None = None  # By their index; None for a card that is not split.
    facts: dict = field(default_factory=dict)


class Driver:
    """Compiles the stand-in into `folder`, and writes the file from which it reads the cards."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"LD_LIBRARY_PATH": str(folder)}
        self.xids = []
        self.fastest = []
        source, library = ROOT / "tests/e2e/gpus/nvml_stand_in.c", folder / "libnvidia-ml.so.1"
        folder.mkdir()
        subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
        self.install(Card(81920, "Stand-in 1"), Card(16384, "Stand-in 2"))

    def install(self, *cards):
        self.cards = cards
        self.save()
        return cards

    def order_for_cuda(self, *cards):
        """Lets the stand-in serve as CUDA's library too, with these cards from the fastest on."""
        shutil.copy(self.folder / "libnvidia-ml.so.1", self.folder / "libcuda.so.1")
        self.fastest = cards
        self.save()

    def run(self, card, *processes):
        """Replaces the processes that are on the card with these."""
        card.processes = list(processes)
        self.save()

    def set(self, card, **facts):
        card.facts |= facts
        self.save()

    def report_xid(self, index, number, gpu_instance=NO_INSTANCE):
        self.xids.append(f"xid {index} {number} {gpu_instance}")
        self.save()

    def save(self):
        lines = [*self.xids]
        for index, card in enumerate(self.cards):
            mig = {} if card.slices is None else {"mig": 1}
            lines += _describe(card, f"{index}", "GPU", {"reserved": 500 * MIB, **mig})
            for place, part in (card.slices or {}).items():
                instance = {"gpu_instance": place + 1, "compute_instance": 0}
                lines += _describe(part, f"{index}:{place}", "MIG", instance)
        lines += [f"fastest {card.uuid}" for card in self.fastest]
        (self.folder / "next").write_text("\n".join(lines) + "\n")
        (self.folder / "next").rename(self.folder / "driver")


def _describe(card, key, prefix, usual):
    card.uuid = card.uuid or f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, key)}"
    facts = {
        "memory": card.mib * MIB,
        "name": card.name,
        "uuid": card.uuid,
        "used": sum(process.mib for process in card.processes) * MIB,
        "busy": sum(process.busy for process in card.processes),
    }
    lines = [f"{key}.{name} {value}" for name, value in (facts | usual | card.facts).items()]
    for process in card.processes:
        lines += [f"{key}.{sort} {process.pid} {process.mib * MIB}" for sort in process.lists]
        if process.busy:
            lines.append(f"{key}.sample {process.pid} {process.busy}")
        if process.name:
            lines.append(f"name_of_{process.pid} {process.name}")
    return lines


def offered(cairn):
    """The only worker's GPUs, by their ids."""
    (worker,) = cairn.json("worker", "list")["workers"]
    return {gpu["id"]: gpu for gpu in worker["resources"]["gpus"]}
