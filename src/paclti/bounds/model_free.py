"""A bound that assumes nothing of the process: no linearity, no independent noise, no moments."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np

from paclti.bounds.rule import EXPECTED_KL, BoundRule, Caps, Charges, Margin, Sample
from paclti.bounds.stretches import (
    Bet,
    Cut,
    Plan,
    best_option,
    bet,
    cuts_to_try,
    fewest_scored_rows,
    plan_for_loss,
    stretches_of,
)
from paclti.common.assumptions import ANY_LONG_RUN, STRETCHES, Assumption
from paclti.core.evidence import Terms
from paclti.core.losses import Losses


def cuts_for_loss(prior: Losses) -> list[Cut]:
    evidence = prior.evidence
    return cuts_to_try(prior.on_prior_rows.averaged[None], evidence.terms.rows, evidence.settings.memory, prior.steps)


@dataclass(frozen=True)
class ModelFree(BoundRule[Bet]):
    """Theorem. Cut the scored rows into n stretches, each of m skipped rows and then w that count.
    Let Y_j be the mean squared error on stretch j's counted rows, capped at c, and μ̄ the mean of the Y_j's
    expectations, each given all up to the stretch before. For any process, with probability 1 − α, for all ρ,

        E_ρ μ̄ ≤ m₀ + [KL + ln(1/α) − E_ρ Σ_j ln(1 + τ (m₀ − Y_j))] / (nτ)

    if m, w, c, m₀ and τ > 0 with τ (c − m₀) < 1 were chosen without the scored rows. They are `memory`, `rows`,
    `cap`, `guess` and `stake` of the plan, and n is its `count`. The proof is that the product of
    (1 + τ (m₀ − Y_j)) exp(−τ (m₀ − μ_j)) has mean at most 1; then Markov, then Donsker–Varadhan.

    By Jensen the geometric mean of several such products has mean at most 1 too. So the sums and n are averaged
    over the ways to shift the cut. No row is then left out, and no stretch can lock to a period.

    The excess above the cap is measured and added, and the value is never put below the measured error.
    """

    plan: Plan | None
    obstacle: str | None  # why there is no plan

    statistics_type = Bet
    needs_d2 = False
    assumes = ANY_LONG_RUN | STRETCHES | {Assumption.SUITABLE_CAP}
    for_one_draw = "kl"

    @classmethod
    def planned(cls, prior: Losses, terms: Terms, alpha: float) -> Self:
        if not prior.evidence.record.split.prior:
            return cls(None, "there are no prior rows to choose its stretches and its cap on")
        losses = prior.on_prior_rows.expected
        if best := best_option(plan_for_loss(losses, cut, alpha, EXPECTED_KL) for cut in cuts_for_loss(prior)):
            return cls(best.plan, None)
        evidence = prior.evidence
        scored = fewest_scored_rows(prior.on_prior_rows.averaged[None], evidence.settings.memory, prior.steps)
        # A longer record also has a longer washout, which takes up to a tenth of it.
        needed = math.ceil(evidence.record.dataset.rows * max(1, scored / terms.rows) / 0.9)
        return cls(None, f"the record is too short for that theorem, which needs about {needed:,} rows")

    @property
    def caps(self) -> Caps:
        return Caps(self.plan.rows, self.plan.cap) if self.plan else Caps()

    def statistics(self, sample: Sample, xp: ModuleType = np) -> Bet:
        if self.plan is None:
            return Bet(np.full((1, 1), math.inf), np.zeros((1, 1)))
        return bet(stretches_of(sample.posterior, self.plan), self.plan)

    def margin(self, means: Bet, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        if (plan := self.plan) is None:
            return Margin(math.inf)
        divergence = plan.price * charges.kl
        confidence = -plan.price * math.log(charges.alpha)
        noise = xp.maximum(means.surcharge + means.excess, -(divergence + confidence))
        return Margin(noise, divergence=divergence, confidence=confidence)

    def excess(self, means: Bet) -> float:
        return float(means.excess)
