"""Draw the figures again."""

import argparse
from pathlib import Path

from paper_figs import scaling

FIGURES = {"scaling": scaling.draw}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m paper_figs", description=__doc__)
    parser.add_argument("name", nargs="?", choices=FIGURES, help="one figure; by default all")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="the folder")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    for name in [options.name] if options.name else FIGURES:
        FIGURES[name]().savefig(options.out / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
