"""How long does a plain call take, in how much memory, and beside what peer? Needs Linux.

Each fit and each peer runs in a new process on two cores. A run writes its cases' rows to the CSV
file, and all of that file's rows from this machine to the table in docs/evidence.md.
To add a case, add a line to `CASES`.
"""

import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import choices
import numpy as np
import pandas as pd
from cohorts import intercross, write_cohort
from measure import Row, isolated, machine, options, record, timed

import kit

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"(?<=<!-- speed -->\n).*?(?=<!-- end -->)", re.DOTALL)
CORES, QUICK_SHAPE, QUICK_RUN = 2, (60, 100), {"warmup": 20, "draws": 20}
NUTS_WARMUP, NUTS_DRAWS = 400, 500
PLINK_CALLS = 1e10  # rows × pairs, of the sample of markers on which PLINK's rate is timed


class Data(NamedTuple):
    read: Callable[[], tuple[Any, Any]]  # X and y; it runs in the process that is measured
    truth: Any  # a list of terms, or for several responses such a list by the name of each


class Peer(NamedTuple):
    name: str
    seconds: Callable[[Data, Row], float]  # given kit's row


class Case(NamedTuple):
    label: str
    make: Callable[[int, int, Path], Data]  # of that many rows and features, with a folder to use
    shape: tuple[int, int]
    options: dict[str, Any]
    peer: Peer | None = None


def simulated(n: int, d: int, folder: Path, **signal: Any) -> Data:
    truth = kit.datasets.simulate(2, d, **signal)[2][["feature_a", "feature_b"]]
    terms = [tuple(row.dropna()) for _, row in truth.iterrows()]
    return Data(partial(_simulate, n, d, signal), terms)


def _simulate(n: int, d: int, signal: dict[str, Any]) -> tuple[Any, Any]:
    return kit.datasets.simulate(n, d, **signal)[:2]


def cohort(n: int, d: int, folder: Path, **signal: Any) -> Data:
    made = write_cohort(folder, n, d, **signal)
    truth = [*((locus,) for locus in made.loci), made.pair]
    return Data(partial(_read_cohort, made.prefix, made.trait), truth)


def _read_cohort(prefix: Path, trait: Path) -> tuple[Any, Any]:
    return kit.read_plink(prefix), pd.read_csv(trait, index_col="sample")["trait"]


def traits(n: int, d: int, folder: Path, count: int) -> Data:
    X, responses, truth = intercross(n, d, 3 if (n, d) == QUICK_SHAPE else count)
    return Data(partial(tuple, [X, responses]), truth)


def cross(n: int, d: int, folder: Path) -> Data:
    return Data(_read_cross, [("GH.117C",), ("GH.250C",), ("GH.117C", "GH.250C")])


def _read_cross() -> tuple[Any, Any]:
    lines = pd.read_csv(DOCS / "examples" / "cross.csv").dropna(subset="hydroxypropyl")
    return lines, lines.pop("hydroxypropyl")


def of_kit(data: Data, arguments: dict[str, Any]) -> Row:
    X, y = data.read()
    if np.ndim(y) == 2:
        return of_many(X, y, data.truth, arguments)
    fit, fitting = timed(lambda: kit.fit(X, y, progress=False, **arguments))
    selected, reading = timed(lambda: fit.findings().query("selected"))
    found = sum(any(_holds(each, term) for each in selected["members"]) for term in data.truth)
    scales = fit.hyperparameters().filter(["sigma", "tau1", "tau2"], axis=0)
    return {
        "rows": X.shape[0],
        "features": X.shape[1],
        "seconds": fitting + reading,
        "converged": fit.diagnostics.converged,
        "found": found,
        "true_terms": len(data.truth),
        "others": sum(
            not any(_holds(each, term) for term in data.truth) for each in selected["members"]
        ),
        "scales_ess": scales["ess"].min(),
    }


def of_many(X: pd.DataFrame, responses: pd.DataFrame, truth: Any, arguments: dict[str, Any]) -> Row:
    fits, seconds = timed(lambda: kit.fit_many(X, responses, progress=False, **arguments))
    table = fits.findings()
    is_true = [
        any(_holds(members, term) for term in truth[name])
        for name, members in table.query("selected")[["response", "members"]].to_numpy()
    ]
    return {
        "rows": X.shape[0],
        "features": X.shape[1],
        "seconds": seconds,
        "converged": not fits.errors and table["converged"].all(),
        "unconverged": table.query("not converged")["response"].nunique() + len(fits.errors),
        "found": sum(is_true),
        "true_terms": sum(map(len, truth.values())),
        "others": len(is_true) - sum(is_true),
    }


def _holds(members: tuple[tuple[str, ...], ...], term: tuple[str, ...]) -> bool:
    return len(members) == len(term) and set(term) <= set().union(*members)


def numpyro_seconds(data: Data, ours: Row) -> float:
    """Its warm-up, and then as many effective draws as kit's, if each core ran such a chain."""
    import peers
    from arviz_stats.base import array_stats

    sweeps = (20, 20) if ours["quick"] else (NUTS_WARMUP, NUTS_DRAWS)
    run, seconds = timed(lambda: peers.run_peer(peers.kernel_nuts, *data.read(), *sweeps, np.inf))
    ess = array_stats.ess(run.watched.T[:, None], method="bulk").min()
    return seconds + run.sampling_seconds * (ours["scales_ess"] / ess / ours["cores"] - 1)


def lasso_seconds(data: Data, ours: Row) -> float:
    """Less the time of a tiny fit, which is that of starting its environment."""
    X, y = data.read()
    tiny = partial(choices.of_lassos, X[:, :3], y, X[:1, :3], "hierarchical")
    tiny()  # uv may have to install it
    return timed(lambda: choices.of_lassos(X, y, X[:1], "hierarchical"))[1] - timed(tiny)[1]


def least_squares_seconds(data: Data, ours: Row) -> float:
    X, y = data.read()

    def p_values() -> np.ndarray:
        import statsmodels.api as sm

        pairs = (X[:, a] * X[:, b] for a, b in combinations(range(X.shape[1]), 2))
        return sm.OLS(y, np.column_stack([np.ones(len(X)), X, *pairs])).fit().pvalues

    return timed(p_values)[1]


def plink_seconds(data: Data, ours: Row) -> float:
    """Of a scan of all pairs, at its rate on those of the first markers."""
    (genotypes, trait), prefix = data.read(), data.read.args[0]
    n, d = genotypes.shape
    count = min(d, int((2 * PLINK_CALLS / n) ** 0.5))
    return d * (d - 1) / 2 / plink_rate(prefix, trait, "--epistasis", count)


def plink_rate(prefix: Path, trait: pd.Series, test: str, count: int) -> float:
    """Pairs a second among the first markers, less the time of reading the files."""
    genotypes, (phenotypes, first) = kit.read_plink(prefix), map(prefix.with_suffix, (".y", ".x"))
    samples = genotypes.samples
    table = samples[["family"]].assign(id=samples.index, y=trait.rename(index=str))
    table.to_csv(phenotypes, sep=" ", header=False, index=False)
    command = ["plink1.9", "--bfile", prefix, "--extract", first, "--pheno", phenotypes, test]
    command += ["--allow-no-sex", "--silent", "--threads", str(CORES), "--out", prefix]

    def seconds(count: int) -> float:
        first.write_text("\n".join(genotypes.markers.index[:count]))
        return timed(lambda: subprocess.run(command, check=True))[1]

    return count * (count - 1) / 2 / (seconds(count) - seconds(3))


NUMPYRO = Peer("NumPyro's NUTS", numpyro_seconds)
LASSO = Peer("Hierarchical lasso", lasso_seconds)
LEAST_SQUARES = Peer("Least squares", least_squares_seconds)
PLINK = Peer("PLINK 1.9", plink_seconds)
SPIKE, IMPUTE = {"prior": kit.SpikeAndSlab()}, {"missing": "impute"}
WHOLE = SPIKE | IMPUTE | {"search": "all"}
CASES = {
    "wide": Case("Simulated", simulated, (200, 1_000), {}, NUMPYRO),
    "widest": Case("Simulated", simulated, (200, 100_000), {}),
    "tall": Case("Simulated", simulated, (100_000, 30), {}, LEAST_SQUARES),
    "cross": Case("The genetic cross", cross, (158, 117), IMPUTE),
    "spike": Case("Simulated", simulated, (200, 1_000), SPIKE, LASSO),
    "binary": Case("Simulated, binary", partial(simulated, family="binomial"), (400, 1_000), SPIKE),
    "cohort-tenth": Case("Genotypes", cohort, (5_000, 20_000), WHOLE, PLINK),
    "cohort": Case("Genotypes", cohort, (5_000, 200_000), WHOLE, PLINK),
    "biobank-tenth": Case("Genotypes", cohort, (20_000, 10_000), WHOLE, PLINK),
    "biobank": Case("Genotypes", cohort, (20_000, 100_000), WHOLE, PLINK),
    "genome-tenth": Case("Genotypes", partial(cohort, loci=0), (200, 100_000), WHOLE, PLINK),
    "genome": Case("Genotypes", partial(cohort, loci=0), (200, 1_000_000), WHOLE, PLINK),
    "traits-tenth": Case("100 traits", partial(traits, count=100), (200, 1_000), SPIKE),
    "traits": Case("1,000 traits", partial(traits, count=1_000), (200, 1_000), SPIKE),
}


def of_peer(peer: Peer, data: Data, ours: Row) -> Row:
    return {"peer": peer.name, "peer_seconds": peer.seconds(data, ours)}


def measure(case: Case, quick: bool) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        data = case.make(*QUICK_SHAPE if quick else case.shape, Path(folder))
        row = isolated(CORES, of_kit, data, case.options | (QUICK_RUN if quick else {}))
        peer = {"peer": None, "peer_seconds": np.nan}
        if case.peer:
            peer = isolated(CORES, of_peer, case.peer, data, row | {"quick": quick})
    return peer | row


def compile_the_samplers() -> Row:
    """numba does so once after installing, which is no part of a fit's time."""
    for family in ("gaussian", "binomial"):
        X, y, _ = kit.datasets.simulate(60, 6, family=family)
        kit.fit(X, y, progress=False, **SPIKE)
    kit.fit(*kit.datasets.simulate(60, 6)[:2], progress=False)
    return {}


def table(results: pd.DataFrame) -> str:
    """Of this machine's rows, in the order of `CASES`."""
    results = results[results["machine"] == machine()].set_index("case")
    lines = [
        f"These times are from {results['cores'].min()} cores ({machine()}).\n",
        "| Data | Rows × features | Prior | Seconds | Peak (GB) | True terms found | Other findings"
        " | Peer | Its time over kit's |",
        "|---" * 9 + "|",
    ]
    for name, case in CASES.items():
        if name in results.index:
            row = results.loc[name]
            cells = [
                case.label,
                f"{row.rows:,.0f} × {row.features:,.0f}",
                "Spike and slab" if "prior" in case.options else "Default",
                _rounded(row.seconds) + ("" if row.converged else f",{_failed(row)} not converged"),
                f"{row.peak_gb:.1f}",
                f"{row.found:,.0f} of {row.true_terms:,.0f}",
                f"{row.others:.0f}",
                *((row.peer, _rounded(row.peer_seconds / row.seconds)) if case.peer else ("", "")),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _failed(row: pd.Series) -> str:
    """How many responses, if there are several."""
    return "" if pd.isna(count := row.get("unconverged")) else f" {count:.0f}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


if __name__ == "__main__":
    chosen = options(__doc__, "speed", CASES)
    if not chosen.quick:
        isolated(CORES, compile_the_samplers)
    for name in chosen.cases:
        record(chosen.out, name, [measure(CASES[name], chosen.quick)])
    print(text := table(pd.read_csv(chosen.out)))
    if not chosen.quick:
        page = DOCS / "evidence.md"
        page.write_text(TABLE.sub(f"\n{text}\n", page.read_text(encoding="utf-8")), "utf-8")
