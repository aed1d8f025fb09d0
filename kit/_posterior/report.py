"""What `print(fit)` and a notebook show: the findings first, then the verdict."""

import html
import math
import textwrap
from typing import NamedTuple

import pandas as pd

from kit._data.design import Design
from kit._data.names import counted, listing
from kit._methods import Settings
from kit._posterior.diagnostics import Diagnostics
from kit._posterior.posterior import MAX_LFSR

SHOWN_FINDINGS, SHOWN_CANDIDATES, SHOWN_COVARIATES = 25, 3, 10
CANDIDATE_LFSR = 0.1  # a finding that is not selected is worth a mention below this
WIDTH = 96

Block = str | pd.DataFrame


class Report(NamedTuple):
    blocks: list[Block]

    def text(self) -> str:
        return "\n".join(
            _aligned(block) if isinstance(block, pd.DataFrame) else _wrapped(block)
            for block in self.blocks
        )

    def html(self) -> str:
        parts = (
            block.to_html(index=False, border=0)
            if isinstance(block, pd.DataFrame)
            else f"<p>{html.escape(block)}</p>"
            for block in self.blocks
            if len(block)
        )
        # These classes keep notebooks from reading a name with $ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def report(
    design: Design,
    settings: Settings,
    draws: int,
    groups: pd.DataFrame,
    covariates: pd.DataFrame,
    scales: dict[str, float],
    diagnostics: Diagnostics,
) -> Report:
    rows, _, structure = design.problem
    blocks: list[Block] = [
        f"Fit of {design.encoding.response_name}: {counted(rows.size, 'row')}, "
        f"{counted(len(structure.main_features), 'feature')}, "
        f"{counted(structure.pair_count, 'pair')}",
        *_family(design),
        "",
        *_findings(groups),
    ]
    if len(covariates):
        shown = covariates.head(SHOWN_COVARIATES)
        blocks += ["", "Covariates:", _effects(shown, list(map(str, shown["feature"])))]
        blocks += _more(len(covariates) - len(shown), "fit.covariate_effects()")
    blocks += ["", *_noise(scales)]
    if dropped := int((~design.rows_used).sum()):
        blocks.append(f"Dropped {counted(dropped, 'row')} with missing values.")
    if design.inverse_r is not None:
        blocks.append(
            "With qr=True the prior is on Q, so the effects depend on the columns' order."
        )
    if left_out := design.encoding.left_out:
        blocks.append(f"Left out as constant: {listing(left_out)}.")
    return Report([*blocks, _verdict(settings, draws, diagnostics), *diagnostics.problems])


def _family(design: Design) -> list[Block]:
    if design.outcome is None:
        return []
    link, event = design.outcome.kind.link, design.encoding.event
    of = "" if event is None else f" that {design.encoding.response_name} is {event!r}"
    return [f"Family: {design.family}" + (f". Effects are on the {link}{of}." if link else "")]


def _noise(scales: dict[str, float]) -> list[Block]:
    if "nu" in scales:
        return [f"Noise scale: {scales['sigma']:.3g}, with {scales['nu']:.3g} degrees of freedom"]
    titles = {"sigma": "Noise sd", "dispersion": "Dispersion"}
    return [f"{title}: {scales[name]:.3g}" for name, title in titles.items() if name in scales]


def _findings(groups: pd.DataFrame) -> list[Block]:
    selected, rest = groups[groups["selected"]], groups[~groups["selected"]]
    shown = selected.head(SHOWN_FINDINGS)
    candidates = rest[rest["lfsr"] <= CANDIDATE_LFSR].head(SHOWN_CANDIDATES)
    rule = f"the sign is at least {1 - MAX_LFSR:.1%} certain"
    blocks: list[Block] = [f"Nothing is selected: there is no effect of which {rule}."]
    if len(selected):
        blocks = [f"Selected ({rule}):", _effects(shown, _names(shown))]
        blocks += _more(len(selected) - len(shown), "fit.groups()")
    if len(candidates):
        blocks += ["Not selected, but next:", _effects(candidates, _names(candidates))]
    if any(len(m) > 1 for t in (shown, candidates) for m in [*t["members_a"], *t["members_b"]]):
        blocks.append("(+n): pooled with n correlated stand-ins, which fit.groups() lists.")
    return blocks


def _names(groups: pd.DataFrame) -> list[str]:
    return [
        " × ".join(
            f"{lead}" + (f" (+{len(others)})" if others else "")
            for lead, *others in filter(None, sides)
        )
        for sides in zip(groups["members_a"], groups["members_b"], strict=True)
    ]


def _effects(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    rows = [
        (
            name,
            _rounded(mean, sd),
            f"{_rounded(lower, sd)} to {_rounded(upper, sd)}",
            f"{lfsr:.3f}" if lfsr >= 0.001 else "<0.001",
        )
        for name, (mean, sd, lower, upper, lfsr) in zip(
            names, table[["mean", "sd", "lower", "upper", "lfsr"]].to_numpy(), strict=True
        )
    ]
    return pd.DataFrame(rows, columns=["term", "effect", "99% interval", "lfsr"])


def _rounded(value: float, sd: float) -> str:
    """To the second digit of its sd."""
    if not 0 < sd < math.inf:
        return f"{value:.3e}"
    decimals = 1 - math.floor(math.log10(sd))
    if -5 <= decimals <= 6:
        return f"{value:.{max(decimals, 0)}f}"
    return f"{value:.{decimals + math.floor(math.log10(max(abs(value), sd)))}e}"


def _more(count: int, where: str) -> list[Block]:
    return [f"  … and {count:,} more, in {where}."] if count else []


def _verdict(settings: Settings, draws: int, diagnostics: Diagnostics) -> str:
    if settings.method == "map":
        return "An approximation, at the mode of the scales."
    details = [f"{counted(settings.chains, 'chain')} of {counted(draws, 'draw')}"]
    if not math.isnan(diagnostics.min_ess):
        details.append(f"ESS ≥ {diagnostics.min_ess:.0f}, R-hat ≤ {diagnostics.max_r_hat:.3f}")
    details.append(counted(diagnostics.divergences, "divergence"))
    return f"{'Converged' if diagnostics.converged else 'NOT CONVERGED'}: {', '.join(details)}."


def _aligned(table: pd.DataFrame) -> str:
    lines = [list(table.columns), *table.to_numpy().tolist()]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  " + "   ".join([name.ljust(first), *map(str.rjust, numbers, widths)])
        for name, *numbers in lines
    )


def _wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
