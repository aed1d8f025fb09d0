"""How much memory this process may use, under every limit on it, and giving back what is free."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

HOST = "this machine"
PROC = Path("/proc/self")
# By the type of the file system: version 1 of Linux's control groups, and version 2.
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}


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
    """A limit on any ancestor holds too: SLURM sets it on the job, and runs tasks below that."""
    groups = {}
    for line in _read(PROC / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(PROC / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")  # see proc_pid_mountinfo(5)
        kind = system.partition(" ")[0]
        if kind not in groups:
            continue
        root, mount_point = mount.split(" ")[3:5]
        # A container's mount may start at its own group, or hide the path to it.
        group = groups[kind]
        own = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        for folder in (own, *own.parents):
            text = _read(Path(mount_point, folder, _LIMIT_FILES[kind])).strip()
            if text.isdecimal():  # else "max", or no such file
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
