"""Run the code of the manual, and fill in what it prints and draws.

    uv run python -m tests.pages                    # every page, and the API page
    uv run python -m tests.pages docs/tutorial.md   # some pages

A page's `python` blocks share their variables, and its `sh` blocks are `kit` commands. They run in
order, in a folder that has only docs/examples. A `text` block just after one is what it prints.
"""

import argparse
import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

from tests import api_page

ROOT = Path(__file__).parents[1]
PICTURES = ROOT / "docs" / "pictures"
PAGES = [ROOT / "README.md", ROOT / "paper_figs/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"(?P<source>^```(?P<language>python|sh)\n(?P<code>.*?)^```\n)"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)


class Printed(NamedTuple):
    line: int
    shown: str  # on the page
    now: str


def read(page: Path) -> str:
    return page.read_text(encoding="utf-8")


def has_code(page: Path) -> bool:
    return BLOCK.search(read(page)) is not None


def pictures_of(page: Path) -> set[str]:
    return set(re.findall(r"pictures/(\w+\.png)", read(page)))


def run(page: Path, folder: Path) -> list[Printed]:
    shutil.copytree(ROOT / "docs/examples", folder / "docs/examples")
    text, variables, printed = read(page), {"__name__": "__main__"}, []
    plt.switch_backend("agg")
    with contextlib.chdir(folder):
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start("code"))
            if block["language"] == "sh":
                output = _run_commands(block["code"])
            else:
                # Blank lines in front, so that a traceback has the page's line numbers.
                code = compile("\n" * line + block["code"], page, "exec")
                with contextlib.redirect_stdout(io.StringIO()) as stream:
                    exec(code, variables)
                output = stream.getvalue()
            output = re.sub(r" +$", "", output, flags=re.MULTILINE)
            printed.append(Printed(line, block["output"] or "", output))
    plt.close("all")
    return printed


def _run_commands(code: str) -> str:
    output = ""
    for line in code.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line.removeprefix("uv run "), comments=True)
        assert program == "kit", f"a block of sh may hold only kit's commands, but has {line!r}"
        command = [sys.executable, "-X", "utf8", "-m", "kit", *arguments]
        output += subprocess.check_output(command, encoding="utf-8")
    return output


def refill(page: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        outputs = (each.now for each in run(page, Path(folder)))
        for name in pictures_of(page):
            shutil.copyfile(Path(folder, name), PICTURES / name)

    def filled(block: re.Match) -> str:
        output = next(outputs)
        return block["source"] + (f"\n```text\n{output}```\n" if output else "")

    page.write_text(BLOCK.sub(filled, read(page)), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES, help="by default all")
    for page in map(Path.resolve, parser.parse_args().pages):
        began = time.perf_counter()
        if page == api_page.PATH:
            page.write_text(api_page.text(), encoding="utf-8")
        elif has_code(page):
            refill(page)
        print(f"{page.relative_to(ROOT)}: {time.perf_counter() - began:.0f} s", flush=True)
