"""What the benchmarks share: a fresh process for each measurement, and its CSV row."""

import argparse
import importlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

RESULTS = Path(__file__).parent / "results"
FAST_TYPES = {"int8": "vnni", "bfloat16": "bf16"}  # their flags, on which the scan's rate depends
Row = dict[str, Any]


def options(description: str | None, name: str, cases: Iterable[str]) -> argparse.Namespace:
    parser, cases = argparse.ArgumentParser(description=description), list(cases)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; by default all")
    parser.add_argument("--quick", action="store_true", help="only see that it runs")
    parser.add_argument("--out", type=Path, help="the CSV file; other cases' rows in it are kept")
    parsed = parser.parse_args()
    if unknown := set(parsed.cases) - set(cases):
        parser.error(f"no case {', '.join(sorted(unknown))}: choose from {', '.join(cases)}")
    parsed.cases = parsed.cases or cases
    parsed.out = parsed.out or RESULTS / f"{name}{'_quick' if parsed.quick else ''}.csv"
    return parsed


def isolated(cores: int, work: Callable[..., Row], *arguments: Any) -> Row:
    """Run in a new process, so that compiling and peak memory count in full."""
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    process = psutil.Process()
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[:cores])  # inherited before any library counts the cores
    try:
        with tempfile.NamedTemporaryFile() as file:
            message = Path(file.name)
            message.write_bytes(pickle.dumps((work, arguments)))
            subprocess.run([sys.executable, __file__, Path(sys.argv[0]).stem, message], check=True)
            return {"cores": min(cores, len(allowed))} | pickle.loads(message.read_bytes())
    finally:
        process.cpu_affinity(allowed)


def _run(script: str, message: Path) -> None:
    sys.modules["__main__"] = importlib.import_module(script)  # where pickle looks for the work
    work, arguments = pickle.loads(message.read_bytes())
    row = work(*arguments)
    message.write_bytes(pickle.dumps({"peak_gb": peak_gb()} | row))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def peak_gb() -> float:
    """The sum over this process and its living workers."""
    process = psutil.Process()
    statuses = (Path(f"/proc/{each.pid}/status") for each in (process, *process.children()))
    peaks = re.findall(r"VmHWM:\s*(\d+) kB", "".join(each.read_text() for each in statuses))
    return sum(map(int, peaks)) * 1024 / 1e9


def machine() -> str:
    about = Path("/proc/cpuinfo").read_text()
    processor = re.findall(r"model name\s*: (.*)", about)[:1]
    fast = [kind for kind, flag in FAST_TYPES.items() if flag in about] or ["no int8 or bfloat16"]
    return ", ".join(
        [*processor, f"{' and '.join(fast)} instructions", f"Python {sys.version.split()[0]}"]
    )


def record(path: Path, case: str, rows: list[Row]) -> None:
    """Print the rows, and put them in the file in place of the case's old ones."""
    table = pd.DataFrame([{"case": case} | row for row in rows])
    print(table.T.to_string(header=False, float_format="{:.4g}".format), end="\n\n", flush=True)
    table["machine"] = machine()
    if path.exists():
        table = pd.concat([pd.read_csv(path).query("case != @case"), table])
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, float_format="%.7g")


if __name__ == "__main__":
    _run(sys.argv[1], Path(sys.argv[2]))
