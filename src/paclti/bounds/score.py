"""A bound on how much a forecast's score beats a baseline's, with no cap and no moments.

Theorem. Let d_t be our loss on row t less the baseline's, μ_t its expectation given the past, and B_t ≥ d_t known
beforehand. Choose a guess m₀ and a stake τ without the scored rows, and let τ_t = min(τ, 0.95/(B_t − m₀)₊). For any
process, with probability 1 − α, for all ρ, over the N scored rows,

    E_ρ mean μ_t ≤ [KL + ln(1/α) + E_ρ Σ_t (τ_t m₀ − ln(1 + τ_t (m₀ − d_t)) + (τ − τ_t) B_t)] / (Nτ).

The proof is that of `ModelFree`, with a stake for each row.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paclti.bounds.statement import ScoreGain
from paclti.common.assumptions import ANY_PERIOD, Finding
from paclti.core.proper_scores import Differences

_BOLDEST = 0.95  # of the largest stake that a row's ceiling allows
_PLANNING_VALUES = 2000
_MONTE_CARLO_ERRORS = 2  # that are added, because only some draws are scored


class Wager(NamedTuple):
    guess: float
    stake: float


def _costs(differences: Differences, guess: np.ndarray | float, stake: np.ndarray | float) -> np.ndarray:
    """Each row's term of the bound."""
    values, ceilings = differences
    stakes = np.minimum(stake, _BOLDEST / np.maximum(ceilings - guess, 1e-300))
    return (stakes * guess - np.log1p(stakes * (guess - values)) + (stake - stakes) * ceilings) / stake


def planned_wager(earlier: Differences, rows: int, nats: float) -> Wager:
    """The one that would give the least bound on so many rows like these. `nats` is ln(1/α), and the expected KL."""
    step = 1 + earlier.values.size // _PLANNING_VALUES
    some = Differences(*(each.ravel()[::step] for each in earlier))
    # Under heavy tails the mean itself is a poor guess.
    guesses = np.array([0, *(some.values.clip(np.quantile(some.values, tail)).mean() for tail in (0.001, 0.05))])
    size = float(some.ceilings.mean()) or 1.0
    stakes = _BOLDEST / (size - guesses.clip(max=0)[:, None]) * 2.0 ** np.arange(-6, 2, 0.5)
    bounds = _costs(some, guesses[:, None, None], stakes[..., None]).mean(axis=-1) + nats / (rows * stakes)
    best = np.unravel_index(bounds.argmin(), bounds.shape)
    return Wager(float(guesses[best[0]]), float(stakes[best]))


@dataclass(frozen=True)
class ScoreContest:
    """All that a `ScoreGain` needs but the divergence and the confidence."""

    measured: float  # the mean of d_t
    cost: float  # the bound without its nats
    price: float  # of a nat
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, batches: Iterable[Iterable[Differences]], wager: Wager, rows: int) -> "ScoreContest":
        """Each batch of draws gives its differences on the scored rows, in pieces."""
        totals = [
            np.sum([[each.values.sum(axis=1), _costs(each, *wager).sum(axis=1)] for each in pieces], axis=0)
            for pieces in batches
        ]
        measured, costs = np.concatenate(totals, axis=1) / rows
        error = costs.std(ddof=1) / math.sqrt(len(costs)) if len(costs) > 1 else 0.0
        return cls(float(measured.mean()), float(costs.mean() + _MONTE_CARLO_ERRORS * error), 1 / (rows * wager.stake))

    def gain(self, kl: float, alpha: float, of_our_errors: Iterable[Finding] = ()) -> ScoreGain:
        voiding = [each for each in (*self.findings, *of_our_errors) if each.breaks & ANY_PERIOD]
        value = max(self.cost + self.price * (kl - math.log(alpha)), self.measured)
        gain = -math.inf if voiding else -value
        return ScoreGain.judged(value, voiding, shown=gain > 0, gain=gain, measured_gain=-self.measured)
