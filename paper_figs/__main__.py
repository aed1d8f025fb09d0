"""Draw the figures again."""

import argparse
import time
from pathlib import Path

import matplotlib as mpl

from paper_figs import conjugate, correlated, horseshoe, pairwise, recorded, style

FIGURES = {
    "conjugate": conjugate.draw,
    "horseshoe": horseshoe.fixed_scale,
    "effective_number": horseshoe.effective_number,
    "hierarchy": horseshoe.hierarchy,
    "correlations": correlated.correlations,
    "qr": correlated.with_qr,
    "logistic": correlated.logistic,
    "pairwise": pairwise.draw,
    "scaling": recorded.scaling,
    "selection": recorded.selection,
    "noise_columns": recorded.noise_columns,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m paper_figs", description=__doc__)
    parser.add_argument("name", nargs="?", choices=FIGURES, help="one figure; by default all")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="the folder")
    parser.add_argument("--pdf", action="store_true", help="write PDF in place of PNG")
    parser.add_argument("--quick", action="store_true", help="NAME_quick, from very short chains")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    for name in [options.name] if options.name else FIGURES:
        began = time.perf_counter()
        path = options.out / f"{name}{'_quick' * options.quick}.{'pdf' if options.pdf else 'png'}"
        with mpl.rc_context(style.RC):
            FIGURES[name](options.quick).savefig(path, dpi=100)
        print(f"{path}: {time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
