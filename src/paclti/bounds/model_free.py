"""A bound that assumes nothing of the process: no linearity, no independent noise, no moments."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from paclti.assumptions import ANY_LONG_RUN, STRETCHES, Assumption
from paclti.bounds.rule import BoundRule, Charges, Margin, Sample
from paclti.bounds.stretches import Plan, plan_stretches, stretch_starts
from paclti.data.filtering import squared_errors
from paclti.data.record import count_rows, last_rows
from paclti.evidence.evidence import Terms
from paclti.evidence.predictors import Predictors

_PLANNING_ROWS = 2**16
_PLANNING_DRAWS = (32, 400)  # on few rows the draws differ much, and the plan would hang on the seed
_PLANNING_VALUES = 400_000


class ModelFreeStatistics(NamedTuple):
    """Over ρ."""

    surcharge: np.ndarray  # m₀ − Σ_j ln(1 + τ (m₀ − Y_j)) / (nτ), less the draw's own L̂
    excess: np.ndarray  # the mean of what the cap took off the stretches


@dataclass(frozen=True)
class ModelFree(BoundRule[ModelFreeStatistics]):
    """Theorem. Cut the scored rows into n stretches, each of m skipped rows and then w that count.
    Let Y_j be the mean squared error on stretch j's counted rows, capped at c, and μ̄ the mean of the Y_j's
    expectations, each given all up to the stretch before. For any process, with probability 1 − α, for all ρ,

        E_ρ μ̄ ≤ m₀ + [KL + ln(1/α) − E_ρ Σ_j ln(1 + τ (m₀ − Y_j))] / (nτ)

    if m, w, c, m₀ < c and 0 < τ < 1/(c − m₀) were chosen without the scored rows. They are `memory`, `rows`,
    `cap`, `guess` and `stake` of the plan, and n is its `count`. The proof is that the product of
    (1 + τ (m₀ − Y_j)) exp(−τ (m₀ − μ_j)) has mean at most 1; then Markov, then Donsker–Varadhan.

    By Jensen the geometric mean of several such products has mean at most 1 too. So the sums and n are averaged
    over the ways to shift the cut. No row is then left out, and no stretch can lock to a period.

    The excess above the cap is measured and added, and the value is never put below the measured error.
    """

    plan: Plan | None
    obstacle: str | None  # why there is no plan

    statistics_type = ModelFreeStatistics
    needs_d2 = False
    assumes = ANY_LONG_RUN | STRETCHES | {Assumption.SUITABLE_CAP}
    for_one_draw = "kl"

    @classmethod
    def planned(cls, prior: Predictors, terms: Terms, alpha: float) -> Self:
        record, settings = prior.evidence.record, prior.evidence.settings
        if not record.split.prior:
            return cls(None, "there are no prior rows to choose its stretches and its cap on")
        losses, least_memory = expected_losses(prior), prior.steps - 1
        memory = None if isinstance(settings.memory, str) else max(settings.memory, least_memory)
        plan = plan_stretches(losses, terms.rows, alpha, memory, least_memory)
        return cls(None, plan) if isinstance(plan, str) else cls(plan, None)

    def statistics(self, sample: Sample, xp: ModuleType = np) -> ModelFreeStatistics:
        if (plan := self.plan) is None:
            return ModelFreeStatistics(np.full((1, 1), math.inf), np.zeros((1, 1)))
        draws, scored = sample.posterior.affordable_on_rows(), sample.terms.rows
        starts, _ = stretch_starts(scored, plan.memory, plan.rows)
        marks, places = np.unique(np.r_[starts, starts + plan.rows, scored], return_inverse=True)
        totals, (firsts, lasts) = draws.totals(draws.evidence.record.split.scored, marks), np.split(places[:-1], 2)
        means = (totals[..., lasts] - totals[..., firsts]) / plan.rows
        capped = np.minimum(means, plan.cap)
        winnings = np.log1p(plan.stake * (plan.guess - capped)).mean(axis=-1)
        # Rows at the record's ends count in fewer cuts. If they err more than the others, that is added.
        counted, measured = means.mean(axis=-1), totals[..., -1] / scored
        surcharge = plan.guess - winnings / plan.stake - (counted if measured.mean() > counted.mean() else measured)
        return ModelFreeStatistics(surcharge, (means - capped).mean(axis=-1))

    def margin(self, means: ModelFreeStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        if (plan := self.plan) is None:
            return Margin(math.inf)
        price = 1 / (plan.count * plan.stake)
        divergence, confidence = price * charges.kl, -price * math.log(charges.alpha)
        noise = xp.maximum(means.surcharge + means.excess, -(divergence + confidence))
        return Margin(noise, divergence=divergence, confidence=confidence)


def expected_losses(prior: Predictors) -> np.ndarray:
    """The averaged prior's squared error on the last prior rows, at the level to expect of draws on new rows."""
    evidence, record = prior.evidence, prior.evidence.record
    spans = last_rows(record.split.prior, _PLANNING_ROWS)
    affordable = _PLANNING_VALUES // (count_rows(spans) * record.n_outputs * record.n_channels)
    draws = prior.some(int(np.clip(affordable, *_PLANNING_DRAWS)))
    averaged = evidence.weights @ draws.error_filters(draws.flat()).head.mean(axis=0)
    losses = np.concatenate(list(squared_errors(record, averaged[None], spans)), axis=1)[0]
    spread = draws.totals(spans, np.array([len(losses)])).mean() / losses.sum()
    # With p parameters and n rows, `spread` is about 1 + p/n. A fit errs by that factor too little on its own
    # rows, by that factor more on new ones, and its draws by that factor more again.
    return losses * min(spread, 1.4) ** 3
