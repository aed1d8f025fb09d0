"""One chain of the marginalised sampler, as a pure function of its state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from kit._jax_settings import own_settings
from kit._model.families.base import Outcome
from kit._model.hierarchy import Hierarchy
from kit._model.kernel_likelihood import KernelLikelihood
from kit._model.latent import Working
from kit._model.likelihood import Conditioner, Density, Draw, Likelihood
from kit._model.parameters import DECLARED, NOISE_FLOOR, Globals
from kit._model.terms import MAIN, Problem
from kit._sampling.hints import ON, Coach, Hints, Memory
from kit._sampling.memo import Memo
from kit._sampling.moves import Target
from kit._sampling.nuts import steer
from kit._sampling.position import Position
from kit._sampling.scores import Scorer, largest
from kit._sampling.screen import Screen
from kit._sampling.survey import Survey
from kit._sampling.sweep import Plan, Point, Report, Tuning, cache_tail, evaluate, sweep
from kit._sampling.trace import Trace

HEAD_SLOTS = 32
NUTS_ACCEPTANCE, REFRESH_ACCEPTANCE = 0.85, 0.5
LESSON_INTERVAL = 10  # sweeps between updates of the hints
REBUILD_INTERVAL = 256  # sweeps between fresh sums for the tail
# Hunts slow an easy fit by a third, and speed a hard one severalfold. An easy one is over by this
# many draws. The switch depends on the count alone, so it leaves the posterior as it is.
DRAWS_BEFORE_HUNTS, HUNTS = 300, 64
# Warm-up can miss the narrowest part of a hard posterior, so a later divergence shortens the step.
# After a few, the kernel is fixed for good, and the chain's limit is still the posterior.
BACKOFF, MAX_BACKOFFS = 0.85, 6
FAR = 20  # standard deviations
SURE_Z = 50  # every start has such a term: warm-up would be spent on climbing back to it
MIN_PASSING = 0.3  # a screen accepted less often gives way to the next, at four times the cost
SCREEN_CYCLES = 2  # NUTS transitions for each exact likelihood
MAX_STAGES = 4  # calls of the compiled sweep in one step, each with random numbers of its own
NO_COEFFICIENTS = np.zeros(0)


class Stage(NamedTuple):
    """Which moves one call of the compiled sweep makes."""

    hunts: bool = False
    jumps: bool = True
    head: bool = True


class ChainState(NamedTuple):
    """All that a chain needs to go on, as NumPy arrays."""

    key: np.ndarray
    sweeps: int
    point: Point
    step_size: float
    backoffs: int  # how often a divergence after warm-up has shortened the step
    block_budget: float
    hints: Hints
    memory: Memory
    screen: int  # which one is in use; past the last, none is
    passing: float  # how often its proposals have lately been accepted
    log_likelihood: float  # of the point, while a screen is in use
    working: Working | None = None  # for a family that is sampled exactly

    @property
    def position(self) -> Position:
        position = Position(self.key, self.sweeps, self.point.scales, self.point.local)
        if (working := self.working) is None:
            return position
        return position._replace(
            observed=working.observed, nuisance=working.nuisance, latent=working.latent
        )


@dataclass(frozen=True)
class MarginalSampler:
    """A `Sampler` of the scales, with the coefficients integrated out by `likelihood`."""

    likelihood: Likelihood
    prior: Hierarchy
    scorer: Scorer
    survey: Survey
    plan: Plan
    warmup: int
    screens: tuple[Screen, ...] = ()
    outcome: Outcome | None = None  # what the likelihood's data stand in for

    @staticmethod
    def make_plan(prior: Hierarchy, d: int, plain_nuts: bool) -> Plan:
        if not prior.has_locals:
            return Plan(slots=0, max_depth=8, local_moves=False)
        if plain_nuts:
            return Plan(slots=d, max_depth=8, local_moves=False)
        return Plan(slots=min(HEAD_SLOTS, d), max_depth=5, local_moves=True)

    @property
    def problem(self) -> Problem:
        return self.scorer.problem

    @property
    def _coach(self) -> Coach:
        return Coach(self.scorer, self.prior, self.survey.candidates, self.plan.slots)

    @property
    def early_sweeps(self) -> int:
        """Those in which a screen decides alone: far from the posterior it only leads there."""
        return self.warmup // 4

    def conditioner(self, trace: Trace) -> Conditioner:
        small = 1 / trace.globals.tau.max() if self.prior.has_locals else np.inf
        return self.likelihood.conditioner(self.problem, small)

    def start(self, rng: np.random.Generator) -> ChainState:
        return self._untuned(rng, *self.disperse(rng, share=rng.uniform(0.5, 1)))

    def restart(self, position: Position) -> ChainState:
        assert position.scales is not None
        return self._untuned(position.generator(), position.scales, position.local)

    def _untuned(self, rng: np.random.Generator, scales: Globals, local: np.ndarray) -> ChainState:
        memory, hints = self._coach.learn(
            Memory.blank(len(local)), None, scales, local, self.survey.residual
        )
        head = np.sort(largest(local, self.plan.slots))
        with own_settings():
            tail = jax.device_get(cache_tail(self.likelihood, local, head))
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        return ChainState(
            key=key,
            sweeps=0,
            point=Point(scales, local, head, tail),
            step_size=0.2,
            backoffs=0,
            block_budget=1.0,
            hints=hints,
            memory=memory,
            screen=0,
            passing=1.0,
            log_likelihood=np.nan,
        )

    def advance(
        self, state: ChainState, sweeps: int, pause: Callable[[], bool] = lambda: False
    ) -> tuple[ChainState, Trace | None]:
        state = state._replace(memory=jax.tree.map(np.copy, state.memory))
        kept: list[Trace] = []
        with own_settings():
            # One transfer of each array, though the screens and the likelihood share some.
            parts = self.likelihood, self.prior, self.screens
            moved = {id(leaf): jax.device_put(leaf) for leaf in jax.tree.leaves(parts)}
            likelihood, prior, screens = jax.tree.map(lambda leaf: moved[id(leaf)], parts)
            device = replace(self, likelihood=likelihood, prior=prior, screens=screens)
            state = state._replace(
                point=jax.device_put(state.point), hints=jax.device_put(state.hints)
            )
            for count in range(state.sweeps, state.sweeps + sweeps):
                before = np.asarray(state.point.local)
                state, report = device.step(state)
                if count < self.warmup:
                    state = self._adapt(state, report)
                    if state.sweeps % LESSON_INTERVAL == 0:
                        state = self._learn(state, likelihood)
                else:
                    draw, transition = self.draw(state), report.transition
                    one = Trace.of_draw(before, draw, transition.diverging, transition.steps)
                    kept.append(one._replace(before=NO_COEFFICIENTS) if kept else one)
                    if one.diverging[0] and state.backoffs < MAX_BACKOFFS:
                        shorter = BACKOFF * state.step_size
                        state = state._replace(step_size=shorter, backoffs=state.backoffs + 1)
                if pause():
                    break
            return jax.device_get(state), Trace.join(kept)

    def draw(self, state: ChainState) -> Draw:
        scales, local = jax.device_get(state.point[:2])
        return Draw(scales, local, NO_COEFFICIENTS)

    def step(self, state: ChainState) -> tuple[ChainState, Report]:
        """One sweep, with no adaptation."""
        state, report = self._move(state)
        if (state.sweeps + 1) % REBUILD_INTERVAL == 0 and self.plan.local_moves:
            tail = cache_tail(self.likelihood, state.point.local, state.point.head)
            state = state._replace(point=state.point._replace(tail=tail))
        return state._replace(sweeps=state.sweeps + 1), report

    def _move(self, state: ChainState) -> tuple[ChainState, Report]:
        return self.move_scales(state)

    def move_scales(self, state: ChainState, backwards: bool = False) -> tuple[ChainState, Report]:
        """`backwards` makes the moves in the other order. Chosen by a coin, that is reversible."""
        if state.screen < len(self.screens):
            return self._screened_sweep(state)
        is_late = state.sweeps >= self.warmup + DRAWS_BEFORE_HUNTS
        hunts = is_late and isinstance(self.likelihood, KernelLikelihood)
        stages = [Stage(hunts)]
        if backwards and self.plan.local_moves:
            stages = [Stage(jumps=False), Stage(head=False), *[Stage(True, False, False)] * hunts]
        hints = state.hints._replace(refreshes=np.array(1)) if hunts else state.hints
        point, report = self._run(self.likelihood, state._replace(hints=hints), state.point, stages)
        return state._replace(point=point), report

    def _run(
        self,
        density: Density,
        state: ChainState,
        point: Point,
        stages: list[Stage],
        memo: Memo | None = None,
    ) -> tuple[Point, Report]:
        """The report has the last NUTS transition, and the totals of all stages."""
        reports = []
        for at, stage in enumerate(stages):
            hints = state.hints._replace(hunts=np.array(HUNTS * stage.hunts))
            if not stage.jumps:
                hints = hints._replace(refreshes=np.array(0), jumps=np.zeros(len(hints.jumps)))
            tuning = Tuning(np.float64(state.step_size), np.float64(state.block_budget), stage.head)
            target, count = Target(density, self.prior, hints), MAX_STAGES * state.sweeps + at
            point, report, memo = sweep(state.key, count, target, point, tuning, self.plan, memo)
            reports.append(jax.device_get(report))
        last = [report for report, stage in zip(reports, stages, strict=True) if stage.head][-1]
        transition = last.transition._replace(
            steps=sum(each.transition.steps for each in reports),
            diverging=any(each.transition.diverging for each in reports),
        )
        ends = np.array([reports[0].log_densities[0], reports[-1].log_densities[1]])
        return point, Report(transition, last.head, sum(each.refreshed for each in reports), ends)

    def _screened_sweep(self, state: ChainState) -> tuple[ChainState, Report]:
        """Many moves under the screen, and one exact likelihood to accept or reject them all.

        Local moves and NUTS alternate in a palindrome, which is reversible. So the exact gain less
        the screen's is the log acceptance ratio.
        """
        key, count, point = state[:3]
        screen, current = self.screens[state.screen], state.log_likelihood
        if np.isnan(current):
            current = float(evaluate(self.likelihood, point, *point[:3])[1])
        stages = [Stage()] * (SCREEN_CYCLES if count >= self.warmup else 1) + [Stage(head=False)]
        # A screen's cache is the scales themselves.
        tail = np.append(point.local, 0.0)
        tail[np.asarray(point.head)] = 0.0
        start = point._replace(tail=tail[:-1])
        start, memo = jax.device_put((start, screen.blank_memo()))
        end, report = self._run(screen, state, start, stages, memo)
        proposed, value, _ = evaluate(self.likelihood, point, *end[:3])
        gain = np.diff(report.log_densities)[0]
        chance = np.exp(np.nan_to_num(np.minimum(float(value) - current - gain, 0), nan=-np.inf))
        is_early = count < self.early_sweeps and np.isfinite(value)
        if is_early or np.random.default_rng([*key, count]).random() < chance:
            point, current = proposed, float(value)
        passing = state.passing if is_early else float(0.95 * state.passing + 0.05 * chance)
        return state._replace(point=point, passing=passing, log_likelihood=current), report

    def _adapt(self, state: ChainState, report: Report) -> ChainState:
        transition, head, (accepted, tried), _ = report
        # In equilibrium the slope in log σ has a variance of at most 2N. Slopes from far outside
        # would pass for curvature, and slow a chain with many rows to a halt.
        if abs(transition.gradient[0]) < FAR * (2 * self.problem.rows.size) ** 0.5:
            state.memory.see_gradient(jax.device_get(state.hints), head, transition.gradient)
        progress = state.sweeps, self.warmup
        step_size = steer(state.step_size, transition.acceptance, NUTS_ACCEPTANCE, *progress)
        budget = state.block_budget
        if tried:
            budget = steer(budget, accepted / tried, REFRESH_ACCEPTANCE, *progress)
        if state.passing < MIN_PASSING:
            state = state._replace(screen=state.screen + 1, passing=1.0)
        return state._replace(step_size=step_size, block_budget=float(np.clip(budget, 0.2, 10)))

    def _learn(self, state: ChainState, likelihood: Likelihood) -> ChainState:
        solution = evaluate(likelihood, state.point, *state.point[:3])[2]
        residual = self.likelihood.residual(self.problem, np.asarray(solution))
        hints, (scales, local) = jax.device_get((state.hints, state.point[:2]))
        settling = state.sweeps > 0.7 * self.warmup
        memory, hints = self._coach.learn(state.memory, hints, scales, local, residual, settling)
        return state._replace(memory=memory, hints=jax.device_put(hints))

    def disperse(self, rng: np.random.Generator, share: float) -> tuple[Globals, np.ndarray]:
        """A starting point with a random `share` of the survey's terms, at scattered sizes."""
        prior, found, information = self.prior, self.survey, self.scorer.information
        is_beyond_doubt = np.abs(found.effects) * self.problem.rows.size**0.5 > SURE_Z * found.noise
        kept = (rng.random(found.terms.size) < share) | is_beyond_doubt
        left_out = self.problem.rows.combine(found.terms, found.effects * ~kept)
        noise = np.sqrt(found.noise**2 + left_out.var() + NOISE_FLOOR**2)
        spreads = rng.uniform(-1, 1, len(DECLARED)) * [each.start_spread for each in DECLARED]
        scattered = [each.start(prior, noise) for each in DECLARED] * np.exp(spreads)
        scales = Globals(*np.array(prior.with_pinned(Globals(*scattered))))
        if not prior.has_locals:
            return scales, np.ones(len(information))

        on = ON / np.sqrt(information) / scales.tau
        raw = np.tan(np.arctan(on) * (1 - rng.random(len(on))))  # the prior below `on`
        first, second = found.terms.take(kept)
        size = np.abs(found.effects[kept]) / scales.sigma * np.exp(rng.uniform(-1, 1, len(first)))
        is_product = second != MAIN
        ratio = np.where(first == second, scales.square, scales.rho)
        size[is_product] = np.sqrt(size / ratio)[is_product]
        np.maximum.at(raw, first, size / scales.tau)
        np.maximum.at(raw, second[is_product], size[is_product] / scales.tau)
        return scales, prior.effective(raw, scales)
