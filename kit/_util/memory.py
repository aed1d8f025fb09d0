"""How much memory this process may use, under every limit on it, and giving back what is free."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

HOST = "this machine"
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Allowance(NamedTuple):
    size: int  # bytes
    limit: str | None = None  # what sets it, unless the machine does
    holder: str = HOST

    def describe(self) -> str:
        under = "" if self.limit is None else f" for this process, under {self.limit}"
        return f"{self.holder} has {self.size / 1e9:,.1f} GB{under}"


def allowance() -> Allowance:
    found = [Allowance(psutil.virtual_memory().total), *_ulimits(), *_cgroups(), *_slurm()]
    return min(found, key=lambda each: each.size)


def device_allowance() -> Allowance:
    """That of the device on which JAX makes its arrays. A CPU reports none of its own."""
    import jax

    (device,) = jax.device_put(0).devices()
    size = (device.memory_stats() or {}).get("bytes_limit")
    return Allowance(size, holder=f"the device {device.device_kind}") if size else allowance()


def release_freed() -> None:
    """glibc keeps what each thread frees for that thread, so the peaks of stages would add up."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _ulimits() -> Iterator[Allowance]:
    """Less what is in use: these count reserved addresses, and the libraries reserve gigabytes."""
    if sys.platform != "linux":  # macOS does not enforce them, and Windows has none
        return
    import resource

    used = psutil.Process().memory_info()
    for kind, name, taken in (
        (resource.RLIMIT_AS, "ulimit -v", used.vms),
        (resource.RLIMIT_DATA, "ulimit -d", used.data),
    ):
        soft, _ = resource.getrlimit(kind)
        if soft != resource.RLIM_INFINITY:
            yield Allowance(max(soft - taken, 0), name)


def _cgroups() -> Iterator[Allowance]:
    """A limit on any ancestor holds too: SLURM sets it on the job, and runs tasks below that, and
    a container sees its own group as the root. See cgroups(7), for both versions."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controller, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if (text := _read(CGROUPS / controller / folder / name).strip()).isdecimal():
                yield Allowance(int(text), "the memory limit of its container or job")


def _slurm() -> Iterator[Allowance]:
    """A cluster without control groups watches the job, and ends it. Zero means no limit."""
    per_node, per_cpu, cpus = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := per_node or per_cpu * cpus:
        yield Allowance(mebibytes * 2**20, "the memory limit of its SLURM job")


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
