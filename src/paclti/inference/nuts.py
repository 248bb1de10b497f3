"""The chains of one rung, between their calls into code that is compiled once for every rung, chain and length."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from paclti.common.kinds import PyTree
from paclti.common.threads import in_threads
from paclti.inference import kernel
from paclti.inference.compiled import Compiled, on_device
from paclti.inference.diagnostics import r_hat
from paclti.inference.kernel import (
    CAREFUL,
    CHUNK,
    JUMPS,
    ChunkInput,
    Offers,
    Point,
    Potential,
    StepPolicy,
    StepSize,
    StudentMixture,
    Transition,
    masses,
    member,
    proposal,
)
from paclti.inference.modes import FEW_DIMENSIONS, Coordinates, Energy, Mode
from paclti.inference.run import Chains, Run

# For a nearly Gaussian density. Seven long steps cross it, and NUTS would go on to fifteen for little gain.
_BRISK = StepPolicy(acceptance=0.72, long_step=0.38)
_HASTY = StepPolicy(acceptance=0.72, long_step=0.25)
_SMALLER_STEPS = (0.985, 0.998)  # acceptances to run again with, while too many transitions diverge
_TOLERATED_DIVERGENCES = 0.008  # just under the share at which a rung counts as not converged
_STAGE = 100  # warm-up draws between updates of the coordinates
_HOPELESS_JUMPS = 48  # dimensions, beyond which a jump within one mode is all but never accepted
_HELPER_PATIENCE = 4.0  # times the excess R-hat that the reported rung may have
_MOST_THINNING = 8  # chains that still disagree then are reported, and not run longer
_STEP_BUDGET = 50  # gradients for each draw kept
_BATCH = CHUNK * JUMPS  # gradients in one call


class ChainDraws(NamedTuple):
    positions: np.ndarray
    whitened: Point  # the same in whitened coordinates, with the gradient there
    transitions: Transition


class Tuning(NamedTuple):
    """What all chains share for a while."""

    coordinates: Coordinates
    mixture: StudentMixture
    advance: Callable[[ChunkInput], Any]  # `kernel.advance`, with these two and the data already given
    policy: StepPolicy
    has_jumps: bool


def joined(draws_by_chain: Sequence[ChainDraws], axis: int = 0) -> ChainDraws:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis), *draws_by_chain)


def blank_input(dimension: int) -> ChunkInput:
    """With the shapes and types of every chunk."""

    def points(*batch: int) -> Point:
        return Point(np.zeros((*batch, dimension)), np.zeros(batch), np.zeros((*batch, dimension)))

    refused = Offers(points(CHUNK, JUMPS), np.full((CHUNK, JUMPS), -np.inf), np.zeros((CHUNK, JUMPS)))
    step_size = StepSize.starting_at(np.float64(0))
    keys = np.zeros((CHUNK, 2), np.uint32)
    return ChunkInput(points(), step_size, np.array(0), np.array(False), StepPolicy(*np.zeros(2)), refused, keys)


class Chain:
    def __init__(self, energy: Energy, modes: list[Mode], rng: np.random.Generator) -> None:
        self._energy = energy
        self._rng = rng
        mode = modes[rng.choice(len(modes), p=masses(modes))]
        offset = mode.root @ rng.standard_normal(len(mode.position))
        for reach in (1.0, 0.3, 0.1, 0.0):
            position = mode.position + reach * offset
            potential, gradient = energy(position)
            if potential < mode.potential + 5 + 2 * len(offset):
                break
        self._point = Point(position, np.float64(potential), gradient)
        self._step_size = StepSize.starting_at(np.log(0.5))

    def run(self, tuning: Tuning, count: int, adapt: bool, tick: Callable[[int], None]) -> ChainDraws:
        pieces = []
        for done in range(0, count, CHUNK):
            pieces.append(self._chunk(tuning, min(CHUNK, count - done), adapt))
            tick(len(pieces[-1].positions))
        if adapt:
            self._step_size = StepSize.starting_at(self._step_size.averaged)
        return joined(pieces)

    def _chunk(self, tuning: Tuning, count: int, adapt: bool) -> ChainDraws:
        coordinates = tuning.coordinates
        here = self._point
        chunk = ChunkInput(
            point=Point(coordinates.whiten(here.position), here.potential, here.gradient @ coordinates.root),
            step_size=self._step_size,
            count=np.array(count),
            adapt=np.array(adapt),
            policy=StepPolicy(*np.array(tuning.policy)),
            offers=self._offers(tuning, count) if tuning.has_jumps else blank_input(len(coordinates.root)).offers,
            keys=self._rng.integers(2**32, size=(CHUNK, 2), dtype=np.uint32),
        )
        self._step_size, rows = tuning.advance(chunk)
        whitened, transitions = member(rows, slice(count))
        positions = coordinates.centre + whitened.position @ coordinates.root.T
        gradient = np.linalg.solve(coordinates.root.T, whitened.gradient[-1])
        self._point = Point(positions[-1], whitened.potential[-1], gradient)
        return ChainDraws(positions, whitened, transitions)

    def _offers(self, tuning: Tuning, count: int) -> Offers:
        """Drawn here in bulk, so that the sampler's program holds no second copy of the gradient."""
        coordinates = tuning.coordinates
        w = tuning.mixture.draw(count * JUMPS, self._rng)
        potential, gradient = self._energy(coordinates.centre + w @ coordinates.root.T)
        usable = np.isfinite(potential) & np.isfinite(gradient).all(axis=1)
        offers = Offers(
            points=Point(w, potential, np.where(usable[:, None], gradient, 0) @ coordinates.root),
            log_weight=np.where(usable, -potential - tuning.mixture.log_density(w), -np.inf),
            log_uniform=-self._rng.exponential(size=len(w)),
        )

        def padded(values: np.ndarray) -> np.ndarray:
            rows = np.zeros((CHUNK, JUMPS, *values.shape[1:]))
            rows[:count] = values.reshape(count, JUMPS, *values.shape[1:])
            return rows

        return jax.tree.map(padded, offers)


class ChainGroup:
    def __init__(
        self,
        energy: Energy,
        advance: Callable[[ChunkInput, Coordinates, StudentMixture], object],
        modes: list[Mode],
        run: Run,
    ) -> None:
        self._advance = advance
        self._modes = modes
        self._run = run
        self._chains = [Chain(energy, modes, np.random.default_rng(child)) for child in run.seed.spawn(run.shape[0])]
        self._seen = [run.hints]  # they only shape the jumps' proposals
        self._dimension = len(modes[0].position)

    def sample(self) -> Chains:
        """Small steps and deep trees are cheap in few dimensions, so they are always used there.

        In many dimensions the chains start with longer steps, and change to small ones only if a draw diverges.
        """
        draws = self._run.shape[1]
        best = self._modes[0]
        policy = CAREFUL if self._dimension <= FEW_DIMENSIONS else _HASTY if self._run.is_helper else _BRISK
        if self._run.acceptance:
            policy = CAREFUL._replace(acceptance=self._run.acceptance)
        tuning = self._warmed_up(Coordinates(best.position, best.root), policy)
        kept = self._advanced(tuning, first := min(CHUNK, draws))
        if policy in (_HASTY, _BRISK) and kept.transitions.diverging.any():
            tuning = self._warmed_up(tuning.coordinates, CAREFUL)
            kept = self._advanced(tuning, first)
        if first < draws:
            kept = joined([kept, self._advanced(tuning, draws - first)], axis=1)
        for acceptance in () if self._run.acceptance else _SMALLER_STEPS:
            if kept.transitions.diverging.mean() > _TOLERATED_DIVERGENCES:
                tuning = self._warmed_up(tuning.coordinates, CAREFUL._replace(acceptance=acceptance))
                kept = self._advanced(tuning, draws)
        return self._mixed(tuning, kept)

    def _warmed_up(self, coordinates: Coordinates, policy: StepPolicy) -> Tuning:
        """The tuning is then fixed, so that the kept draws are one Markov chain."""
        stages = max(2, self._run.warmup // _STAGE)
        length, rest = divmod(self._run.warmup, stages)
        for _ in range(stages - 1):
            coordinates = _refined(coordinates, self._advanced(self._tuning(coordinates, policy), length, adapt=True))
        self._advanced(self._tuning(coordinates, policy), length + rest, adapt=True)
        return self._tuning(coordinates, policy)

    def _tuning(self, coordinates: Coordinates, policy: StepPolicy) -> Tuning:
        has_rivals = bool(np.count_nonzero(masses(self._modes)) > 1)
        has_jumps = has_rivals or (policy != _HASTY and self._dimension <= _HOPELESS_JUMPS)
        mixture = proposal(self._modes, coordinates, np.concatenate(self._seen) if has_jumps else self._run.hints[:0])
        fixed = on_device((coordinates, mixture))
        return Tuning(coordinates, mixture, lambda chunk: self._advance(chunk, *fixed), policy, has_jumps)

    def _advanced(self, tuning: Tuning, count: int, adapt: bool = False) -> ChainDraws:
        draws_by_chain = in_threads(lambda chain: chain.run(tuning, count, adapt, self._run.tick), self._chains)
        self._seen.extend(run.positions for run in draws_by_chain)
        return jax.tree.map(lambda *chains: np.stack(chains), *draws_by_chain)

    def _mixed(self, tuning: Tuning, kept: ChainDraws) -> Chains:
        """While the chains disagree by more than chance explains, they run as long again, and are thinned."""
        chains, draws = self._run.shape
        # The largest of many R-hats is larger by chance alone.
        chance = max(0.006, 4 / draws) * (1 if self._dimension <= FEW_DIMENSIONS else 2)
        tolerance = 1 + chance * (_HELPER_PATIENCE if self._run.is_helper else 1)
        thinning = 1
        while thinning < _MOST_THINNING and kept.transitions.n_steps.sum() < _STEP_BUDGET * chains * draws:
            if max(map(r_hat, np.moveaxis(kept.positions[:, ::thinning], -1, 0))) < tolerance:
                break
            kept = joined([kept, self._advanced(tuning, thinning * draws)], axis=1)
            thinning = 2 * thinning
        statistics = {name: values[:, ::thinning] for name, values in kept.transitions._asdict().items()}
        statistics["diverging"] = kept.transitions.diverging.reshape(chains, draws, thinning).max(axis=-1)
        return Chains(kept.positions[:, ::thinning], statistics)


def _refined(coordinates: Coordinates, pilot: ChainDraws) -> Coordinates:
    """Whiten by the geometric mean of the draws' covariance and the gradients' inverse one.

    For a Gaussian that is exact after a few draws, and it is less misled by a second mode.
    """

    def covariance(values: np.ndarray) -> np.ndarray:
        flat = values[:, values.shape[1] // 5 :].reshape(-1, values.shape[-1])
        centred = flat - flat.mean(axis=0)
        return (centred.T @ centred + np.eye(flat.shape[1])) / (len(flat) + 1)

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        sizes, axes = np.linalg.eigh(matrix)
        return axes * sizes.clip(1e-16 * sizes[-1]) ** exponent @ axes.T

    stiffness = covariance(pilot.whitened.gradient)
    half = power(stiffness, 0.5)
    root = power(stiffness, -0.5) @ power(half @ covariance(pilot.whitened.position) @ half, 0.25)
    return Coordinates(coordinates.centre, coordinates.root @ root)


class Sampler:
    """For a function `potential(position, data)`. Whatever varies between runs goes in `data`."""

    def __init__(self, potential: Potential, is_tiny: bool = True, name: str | None = None) -> None:
        self.is_tiny, self.name = is_tiny, name  # as in `Compiled`
        self.potential = jax.jit(potential)  # so that it is traced and differentiated only once
        self.gradients = Compiled(
            functools.partial(kernel.gradients, self.potential), is_tiny, name and f"slope of {name}"
        )
        self.advance = Compiled(functools.partial(kernel.advance, self.potential), is_tiny, name and f"NUTS on {name}")

    def energy(self, data: PyTree) -> Energy:
        def evaluate(positions: np.ndarray) -> tuple[Any, np.ndarray]:
            flat = np.atleast_2d(positions)
            potentials = np.empty(len(flat))
            gradients = np.empty(flat.shape)
            for start in range(0, len(flat), _BATCH):
                batch = slice(start, start + _BATCH)
                padded = np.zeros((_BATCH, flat.shape[1]))
                count = len(flat[batch])
                padded[:count] = flat[batch]
                potential, gradient = self.gradients(padded, np.array(count), data)
                potentials[batch] = potential[:count]
                gradients[batch] = gradient[:count]
            return (float(potentials[0]), gradients[0]) if positions.ndim == 1 else (potentials, gradients)

        return evaluate

    def prepare(self, dimension: int, data: PyTree) -> None:
        """Begin to compile, in the background."""
        self.gradients.prepare(np.zeros((_BATCH, dimension)), np.array(0), data)
        coordinates = Coordinates(np.zeros(dimension), np.eye(dimension))
        mixture = proposal([Mode(coordinates.centre, 0.0, coordinates.root)], coordinates, np.zeros((0, dimension)))
        self.advance.prepare(blank_input(dimension), coordinates, mixture, data)

    def sample(self, data: PyTree, modes: list[Mode], run: Run) -> Chains:
        return ChainGroup(self.energy(data), lambda *arguments: self.advance(*arguments, data), modes, run).sample()
