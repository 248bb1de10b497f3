"""A bound in two parts, so that a posterior may learn from the scored rows at almost no cost.

The direct bounds pay for KL at the variance of the whole loss, most of which is noise that all predictors share. The
anchor θ₀ is the prior's averaged predictor, and E_ρ L = L(θ₀) + E_ρ[L(θ) − L(θ₀)]. The first part needs no KL. In
the second, the step, the shared noise cancels.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from paclti.bounds.kl import Kl, best_eta, psi
from paclti.bounds.model_free import ModelFree, cuts_for_loss
from paclti.bounds.rule import AnyRule, BoundRule, Caps, Charges, Margin, Sample
from paclti.bounds.stretches import (
    Bet,
    Cut,
    Option,
    Plan,
    best_option,
    bet,
    cuts_to_try,
    memory_for,
    plan_for_loss,
    plan_for_step,
    stretches_of,
    stretches_of_average,
)
from paclti.common.assumptions import ANY_LONG_RUN, LARGE_FACTOR, LINEAR_PROCESS, STRETCHES
from paclti.core.evidence import Constants, Terms
from paclti.core.losses import Losses, remembered
from paclti.data.record import Span

FLAT = 0.02  # of a bound: so much may be given up for a posterior that learns more
_KL_PER_PARAMETER = 0.35  # of a Bayes posterior, from a prior that has seen as many rows: ln(2)/2


class AnchoredStatistics(NamedTuple):
    anchor_loss: np.ndarray  # one value, as are the next two
    anchor_noise: np.ndarray  # the anchor's r_N, less what it pays for confidence
    anchor_excess: np.ndarray  # the part of that which its cap took off
    surcharge: np.ndarray  # over ρ: of the step's `Bet`
    excess: np.ndarray  # likewise
    prior_excess: np.ndarray  # over π, which cannot have overfitted the scored rows


@dataclass(frozen=True)
class Anchored(BoundRule[AnchoredStatistics]):
    """Theorem. Let X₁ and X₂ be the quantities of mean at most 1 behind a bound on L(θ₀), and behind the model-free
    bound on the capped differences D_j = Y_j(θ) − Y_j(θ₀), whose plan is `step`. Let p₁ and p₂ be what each bound pays
    for a nat. By Jensen, X₁^q X₂^(1−q) with q = p₁/(p₁ + p₂) has mean at most 1 too. So with probability 1 − α, for
    all ρ, the sum of the two bounds holds, each taken at α itself.

    What the step's cap took off is added as measured: the larger of ρ's and π's.
    """

    step: Plan

    statistics_type = AnchoredStatistics
    needs_d2 = False
    for_one_draw = "kl"

    @property
    @abstractmethod
    def anchor_price(self) -> float: ...

    @abstractmethod
    def _anchor(self, prior: Losses, terms: Terms) -> Bet: ...

    def _step(self, draws: Losses, prior: Losses) -> Bet:
        return step_bet(draws, prior, self.step, prior.record.split.scored)

    def statistics(self, sample: Sample, xp: ModuleType = np) -> AnchoredStatistics:
        prior = sample.prior
        loss, anchor, prior_excess = _prior_parts(prior, self, sample.terms)
        step = self._step(sample.posterior, prior)
        return AnchoredStatistics(loss, anchor.surcharge + anchor.excess, anchor.excess, *step, prior_excess)

    def margin(self, means: AnchoredStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        divergence = self.step.price * charges.kl
        confidence = -(self.anchor_price + self.step.price) * math.log(charges.alpha)
        noise = means.anchor_noise + means.surcharge + self.step_excess(means)
        return Margin(xp.maximum(noise, -(divergence + confidence)), divergence=divergence, confidence=confidence)

    def anchor_bound(self, means: AnchoredStatistics, alpha: float) -> float:
        return float(means.anchor_loss + means.anchor_noise - self.anchor_price * math.log(alpha))

    def step_excess(self, means: AnchoredStatistics) -> float:
        return float(max(means.excess, means.prior_excess))

    def excess(self, means: AnchoredStatistics) -> float:
        return float(means.anchor_excess + means.excess)


@dataclass(frozen=True)
class AnchoredKl(Anchored):
    """The anchor by the `Kl` bound at one η. The step has stretches of its own."""

    eta: float

    assumes = ANY_LONG_RUN | LINEAR_PROCESS | STRETCHES

    @property
    def caps(self) -> Caps:
        return Caps(self.step.rows, step_cap=self.step.cap)

    @property
    def anchor_price(self) -> float:
        return 1 / self.eta

    def _anchor(self, prior: Losses, terms: Terms) -> Bet:
        terms = replace(terms, inflation=max(terms.inflation, prior.inflation))
        return Bet(psi(_anchor_constants(prior), self.eta, terms) / self.eta, np.zeros((1, 1)))


@dataclass(frozen=True)
class AnchoredModelFree(Anchored):
    """The anchor by the `ModelFree` bound with `plan`. The step has the same stretches, so that θ₀ cancels in each."""

    plan: Plan

    assumes = ModelFree.assumes

    @property
    def caps(self) -> Caps:
        return Caps(self.plan.rows, self.plan.cap, self.step.cap)

    @property
    def anchor_price(self) -> float:
        return self.plan.price

    def _anchor(self, prior: Losses, terms: Terms) -> Bet:
        return bet(stretches_of_average(prior, self.plan), self.plan)

    def _step(self, draws: Losses, prior: Losses) -> Bet:
        return _capped_step_bet(draws, prior, self.step, self.plan.cap)


ANCHORED: dict[type[AnyRule], type[Anchored]] = {Kl: AnchoredKl, ModelFree: AnchoredModelFree}


@remembered
def step_bet(draws: Losses, prior: Losses, plan: Plan, spans: tuple[Span, ...]) -> Bet:
    return bet(stretches_of(draws, plan, spans).less(stretches_of_average(prior, plan, spans)), plan)


@remembered
def _capped_step_bet(draws: Losses, prior: Losses, plan: Plan, cap: float) -> Bet:
    """With the draws' and the anchor's losses each under `cap` first."""
    own = stretches_of(draws, plan)
    anchor = stretches_of_average(prior, plan)
    found = bet(own.capped(cap).less(anchor.capped(cap)), plan)
    # The anchor's excess is in its own bound, so the step owes what the draws' excess adds to it.
    over_own, over_anchor = (each.overall - each.capped(cap).overall for each in (own, anchor))
    return Bet(found.surcharge - (over_own - over_anchor), found.excess + over_own - over_anchor)


def _anchor_constants(prior: Losses) -> Constants:
    return prior.evidence.constants_of(prior.average)


def _expected_kl(prior: Losses) -> float:
    parameters = (prior.on_prior_rows.spread - 1) * prior.evidence.record.split.prior_rows
    return _KL_PER_PARAMETER * max(parameters, 0) * prior.evidence.record.n_outputs


@remembered
def step_on(prior: Losses, cut: Cut, alpha: float) -> Option:
    """The step's plan on these stretches.

    The prior's draws lie about as far from the anchor as the posterior's will.
    """
    seen = prior.on_prior_rows
    return plan_for_step(
        seen.draws - seen.averaged, float(seen.expected.mean()), cut, _expected_kl(prior) - math.log(alpha)
    )


def step_memory(prior: Losses) -> int:
    seen = prior.on_prior_rows
    return memory_for(seen.draws - seen.averaged, prior.evidence.settings.memory, prior.steps)


@remembered
def _prior_parts(prior: Losses, rule: Anchored, terms: Terms) -> tuple[np.ndarray, Bet, np.ndarray]:
    """The anchor's loss and its bet, and what the step's cap takes off the prior's draws."""
    return stretches_of_average(prior, rule.step).overall, rule._anchor(prior, terms), rule._step(prior, prior).excess


def anchored(kind: type[AnyRule], prior: Losses, terms: Terms, alpha: float) -> Anchored | None:
    """The rule in its anchored form, unless the direct one would be clearly lower for a posterior that learns."""
    evidence = prior.evidence
    # A theorem about the uncapped error stays one.
    is_eligible = kind is ModelFree or (kind is Kl and not evidence.is_theorem)
    if not (is_eligible and evidence.record.split.prior and prior.loss.size > 1):
        return None
    seen = prior.on_prior_rows
    if seen.spread > LARGE_FACTOR:  # the prior has not learned, so its average is no anchor
        return None
    options = _kl_options(prior, terms, alpha) if kind is Kl else _free_options(prior, alpha)
    if not options:
        return None
    best = min(options, key=lambda each: each.anchored_margin)
    loss = float(seen.expected.mean())
    direct_margin = min(each.direct_margin for each in options)
    return best.rule if loss + best.anchored_margin <= (1 + FLAT) * (loss + direct_margin) else None


class _Foreseen(NamedTuple):
    rule: Anchored
    anchored_margin: float
    direct_margin: float


def _kl_options(prior: Losses, terms: Terms, alpha: float) -> list[_Foreseen]:
    cuts = cuts_to_try(prior.on_prior_rows.draws, terms.rows, step_memory(prior), prior.steps)
    if (step := best_option(step_on(prior, cut, alpha) for cut in cuts)) is None:
        return []
    constants = _anchor_constants(prior)
    anchor = best_eta(constants, terms, -math.log(alpha))
    rule = AnchoredKl(step.plan, anchor.eta)
    direct = best_eta(constants, terms, _expected_kl(prior) - math.log(alpha))
    return [_Foreseen(rule, anchor.margin + step.margin, direct.margin)]


def _free_options(prior: Losses, alpha: float) -> list[_Foreseen]:
    losses = prior.on_prior_rows.expected

    def foreseen(cut: Cut) -> _Foreseen:
        anchor, step = plan_for_loss(losses, cut, alpha), step_on(prior, cut, alpha)
        direct = plan_for_loss(losses, cut, alpha, _expected_kl(prior))
        return _Foreseen(AnchoredModelFree(step.plan, anchor.plan), anchor.margin + step.margin, direct.margin)

    return [foreseen(cut) for cut in cuts_for_loss(prior)]
