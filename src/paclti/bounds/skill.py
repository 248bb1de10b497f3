"""Whether the posterior is better than a baseline. A difference shows that where two separate bounds cannot."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from paclti.bounds.statement import Skill
from paclti.bounds.stretches import Cut, Option, Plan, Stretches, bet, cuts_to_try, plan_for_difference
from paclti.common.assumptions import ANY_LONG_RUN, ANY_PERIOD, STRETCHES, Finding, doubts

ASSUMES = ANY_LONG_RUN | STRETCHES


@dataclass(frozen=True)
class Contest:
    """All that a `Skill` needs but the divergence and the confidence. The theorem is that of `Anchored`.

    With probability 1 − α, our error less the baseline's is at most `difference` + `price` ln(1/α) + `kl_price` KL.
    """

    baseline_loss: float
    difference: float = math.inf
    price: float = 0.0
    kl_price: float = 0.0
    excess: float = 0.0  # within `difference`
    # The `loss` of each is `baseline_loss` + the difference, with the departure allowed for.
    findings: tuple[Finding, ...] = ()

    plan: Plan | None = None
    step: Plan | None = None

    def with_step(self, difference: float, excess: float, step: Plan | None) -> "Contest":
        price = step.price if step else 0.0
        total = self.difference + difference + excess
        return replace(
            self, difference=total, price=self.price + price, kl_price=price, excess=self.excess + excess, step=step
        )

    def skill(self, kl: float, alpha: float, of_our_errors: Iterable[Finding] = ()) -> Skill:
        """A departure that leaves us ahead lowers the gain. Any other disowns it."""
        findings = [*self.findings, *of_our_errors]
        for_divergence = self.kl_price * kl if self.kl_price else 0.0  # 0 × ∞ would be NaN
        value = self.baseline_loss + self.difference - self.price * math.log(alpha) + for_divergence
        disowning = doubts(ASSUMES, max(value, self.baseline_loss), findings)
        gain = self.baseline_loss - max([value, *(each.loss for each in doubts(ASSUMES, value, findings))])
        is_void = any(each.breaks & ANY_PERIOD for each in findings)
        return Skill.judged(
            value,
            disowning,
            shown=gain > 0,
            share=gain / self.baseline_loss if self.baseline_loss else -math.inf,
            gain=gain,
            baseline_loss=self.baseline_loss,
            capped=self.excess,
            recorded_gain=-math.inf if is_void else self.baseline_loss - value,
            stretch_rows=self.plan.rows if self.plan else None,
            cap=self.plan.cap if self.plan else None,
            step_rows=self.step.rows if self.step else None,
            step_cap=self.step.cap if self.step else None,
        )


def contest_options(
    ours: np.ndarray, theirs: np.ndarray, scored: int, alpha: float, memory: int | str, steps: int
) -> dict[Cut, Option]:
    """From two fixed predictors' squared errors on rows that are not scored."""
    if not ours.any():
        return {}
    differences = ours - theirs
    cuts = cuts_to_try(differences[None], scored, memory, steps)
    return {cut: plan_for_difference(differences, float(ours.mean()), cut, alpha) for cut in cuts}


def contest(differences: Callable[[np.ndarray], np.ndarray], scored: int, plan: Plan, baseline_loss: float) -> Contest:
    """`differences` sums our squared errors less the baseline's over the first so many scored rows."""
    stretches = Stretches.of(differences, scored, plan)
    surcharge, excess = bet(stretches, plan)
    return Contest(
        baseline_loss, float(stretches.overall + surcharge + excess), plan.price, excess=float(excess), plan=plan
    )
