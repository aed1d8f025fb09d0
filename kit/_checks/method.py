"""What follows from how the posterior was computed: a run cut short, or an approximation."""

from collections.abc import Iterator

from kit._checks.caveat import Caveat, Topic
from kit._checks.subject import Subject
from kit._errors import Option, by_door
from kit._fitting.record import Record
from kit._posterior.posterior import Posterior
from kit._search.active_set import left_out_variance
from kit._util.names import pluralise


def run_caveats(record: Record) -> Iterator[Caveat]:
    if record.options.chosen_method.finds_mode:
        return
    if not record.finished:
        python = "call fit.extend(draws), or repeat the call with the same checkpoint="
        yield Caveat(
            Topic.RUN,
            "The run was stopped before its end, so these are the draws so far.",
            f"To go on, {by_door(python=python, command='repeat the command')}.",
        )
    if (sweeps := record.setup.warmup) < (usual := record.options.warmup_sweeps):
        command = "give a larger --time-limit and a new --out"
        again = by_door(python="start a new fit with more time", command=command)
        yield Caveat(
            Topic.RUN,
            f"The time limit shortened warm-up from {usual:,} sweeps to {sweeps:,}, so the chains "
            "may mix slowly, or be near their starts.",
            f"If they have not converged, {again}.",
        )


def no_mode(record: Record) -> Caveat:
    if record.finished:
        cause, remedy = "The optimiser did not settle on a mode.", Option("method", "auto")
        return Caveat(Topic.CONVERGENCE, cause, f"Use {remedy}.", remedy=remedy)
    cause = "The time limit came before the mode was found, so this is the best point so far."
    return Caveat(Topic.CONVERGENCE, cause, f"Raise {Option('time_limit')}, or leave it out.")


def method_caveats(
    posterior: Posterior, record: Record, subjects: list[Subject]
) -> Iterator[Caveat]:
    method, outcome, stream = record.options.chosen_method, record.data.outcome, posterior.stream
    exact, narrow = Option("method", "auto"), f"{Option('features')} or {Option('pairs')}"
    if method.finds_mode:
        yield Caveat(
            Topic.APPROXIMATION,
            f"{Option('method', 'map')} uses one value of the scales, so its intervals are too "
            "narrow.",
            f"Report results from {exact}.",
        )
    if (split := stream.model.split) is not None:
        left_out = left_out_variance(stream.model.scorer, stream.traces, split.active)
        yield Caveat(
            Topic.APPROXIMATION,
            f"{Option('method', 'active')} is approximate: it takes weak terms to correlate only "
            "by chance, and leaves them out of predictions. Their prior variance is "
            f"{left_out:.1%} of the noise's.",
            f"Where the shape allows, {exact} is exact.",
        )
        if weak := [
            each.finding for each in subjects if (split.active.locate(each.terms) < 0).all()
        ]:
            yield Caveat(
                Topic.APPROXIMATION,
                f"Its weak terms include {pluralise(len(weak), 'selected term')}. Weak terms have "
                "rough intervals, and predictions leave them out.",
                f"Narrow {narrow}.",
                "rough interval",
                tuple(weak),
            )
    if outcome is not None and not method.is_exact:
        held = "sigma" if outcome.has_hidden_values else outcome.parameter_name
        holds = f", and holds {held} as estimated there" if held else ""
        yield Caveat(
            Topic.APPROXIMATION,
            f"It also takes the likelihood to be Gaussian around a first fit{holds}.",
            f"That is rough where the rows or the events are few: there, use {exact}.",
        )
    if outcome is not None and outcome.has_hidden_values and record.data.y.powers is not None:
        yield Caveat(
            Topic.APPROXIMATION,
            "A censored row's sampling weight is applied to its imputed value, and not to the "
            "chance of passing the limit.",
            "That centres the effects rightly, but their intervals are approximate.",
        )
    if (search := record.setup.selection) is not None and search.searched < 1:
        cause = (
            f"The search for pairs without main effects reached {search.searched:.1%} of all "
            "pairs, those of the most promising features."
        )
        if search.reach is not None and search.reach >= 1:
            cause += " Any other such pair could have been missed."
        elif search.reach is not None:
            cause += (
                " A randomised search covered the rest. It finds 19 in 20 of the pairs that explain"
                f" {search.reach:.0%} of the residual variance, and could have missed a weaker one."
            )
        yield Caveat(
            Topic.APPROXIMATION, cause, f"For a full search, pass {Option('search', 'all')}."
        )
    if record.data.problem.structure.has_triples:
        yield Caveat(
            Topic.APPROXIMATION,
            "Triples are too many to search one by one. One could be missed if none of its three "
            "pairs is in the model.",
            f"To look for such a triple, narrow {Option('features')} to a few dozen.",
        )
