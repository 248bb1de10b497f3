"""From a sample to its bounds at any confidence. This is the one place where a margin is put together."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from paclti.bounds.anchored import ANCHORED, anchored
from paclti.bounds.kl import Kl
from paclti.bounds.model_free import ModelFree
from paclti.bounds.renyi import Renyi, RenyiStatistics, Weighted
from paclti.bounds.rule import AnyRule, Charges, Margin, Sample, Unavailable, means_of
from paclti.bounds.score import ScoreContest
from paclti.bounds.skill import Contest
from paclti.bounds.statement import Bound
from paclti.common.assumptions import LINEAR_PROCESS, Finding, doubts
from paclti.common.names import BOUNDS, MODEL_FREE
from paclti.core.evidence import Terms
from paclti.core.losses import Losses
from paclti.inference.diagnostics import Estimate, error_of_mean
from paclti.inference.divergence import Divergence

_NUDGE = 1e-4  # of a standard error, by which a part is moved to see how r_N answers

Rules = dict[str, AnyRule]
RULES: dict[str, type[AnyRule]] = dict(zip(BOUNDS, (Renyi, Weighted, Kl, ModelFree), strict=True))


@dataclass(frozen=True)
class Claim:
    """A measured error, and all that its bounds need but the divergence and the confidence."""

    empirical_loss: float
    terms: Terms
    rules: Rules
    statistics: Mapping[str, Any] = field(default_factory=dict)  # each rule's. A trace keeps them in a group
    loss_error: float = 0.0  # the Monte Carlo error of `empirical_loss`
    findings: tuple[Finding, ...] = ()  # of the checks, on this claim's own errors
    contests: dict[str, Contest] = field(default_factory=dict)  # with each baseline
    scores: dict[str, dict[str, ScoreContest]] = field(default_factory=dict)  # by score, and then by baseline
    bias: float = 0.0  # E‖d‖² of an intercept, which the bounds for a linear process leave out

    @classmethod
    def of(cls, sample: Sample, rules: Rules) -> "Claim":
        statistics = {name: rule.statistics(sample) for name, rule in rules.items()}
        loss = Estimate.of_mean(sample.posterior.loss)
        evidence = sample.posterior.evidence
        bias = max(evidence.bias_of(sample.posterior.predictors), evidence.bias_of(sample.prior.average))
        return cls(loss.value, sample.terms, rules, statistics, loss.error, bias=bias)

    def margin(self, name: str, charges: Charges) -> Margin:
        return self._margin(name, means_of(self.statistics[name]), charges)

    def _margin(self, name: str, means: Any, charges: Charges) -> Margin:
        rule = self.rules[name]
        margin = rule.margin(means, charges, self.terms)
        return margin._replace(noise=margin.noise + self.bias) if rule.assumes >= LINEAR_PROCESS else margin

    @property
    def renyi_statistics(self) -> RenyiStatistics:
        own = self.statistics["renyi"]
        return own if isinstance(own, RenyiStatistics) else RenyiStatistics(*np.full((2, 1, 1), math.inf))

    def excess(self, name: str) -> float:
        return max(0.0, self.rules[name].excess(means_of(self.statistics[name])))

    def doubts(self, name: str, value: float) -> list[Finding]:
        return doubts(self.rules[name].assumes, value, self.findings)

    def bound(
        self, name: str, divergence: Divergence, alpha: float, output_variance: float, inherited: Sequence[Finding] = ()
    ) -> Bound:
        """It is disowned by what was found in its own errors, and by all that is `inherited` from another claim."""
        charges = Charges(divergence.d2, divergence.kl, alpha)
        with np.errstate(over="ignore", invalid="ignore"):  # what is not finite is reported as such
            r_n = float(self.margin(name, charges).total)
            if math.isfinite(r_n):
                mcse = self.loss_error + self._error(name, r_n, charges, divergence)
            else:
                r_n = mcse = math.inf
        value = self.empirical_loss + r_n
        return Bound.judged(
            value,
            [*inherited, *self.doubts(name, value)],
            r_n=r_n,
            value=value,
            mcse=mcse,
            vacuous=not value < min(output_variance, self.rules[name].caps.cap or math.inf),
            bound=name,
            empirical_loss=self.empirical_loss,
            **self.rules[name].caps._asdict(),
        )

    def _error(self, name: str, r_n: float, charges: Charges, divergence: Divergence) -> float:
        """The errors that the parts bring are added, which holds however they correlate."""
        statistics = self.statistics[name]
        means = means_of(statistics)
        nudged = [
            (means, charges._replace(d2=charges.d2 * (1 + _NUDGE * divergence.log_d2_mcse))),
            (means, charges._replace(kl=charges.kl + _NUDGE * divergence.kl_mcse)),
        ]
        for part, values in statistics._asdict().items():
            moved = getattr(means, part) + _NUDGE * _errors_of_means(values)
            nudged.append((means._replace(**{part: moved}), charges))
        error = sum(abs(self._margin(name, *parts).total - r_n) for parts in nudged) / _NUDGE
        return float(error) if math.isfinite(error) else math.inf


def _errors_of_means(values: np.ndarray) -> np.ndarray:
    series = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
    return np.reshape([error_of_mean(each) for each in series], values.shape[2:])


def planned_rules(names: Iterable[str], prior: Losses, terms: Terms, alpha: float) -> Rules:
    def planned(kind: type[AnyRule]) -> AnyRule:
        if prior.evidence.obstacle and kind.assumes >= LINEAR_PROCESS:
            return Unavailable(prior.evidence.obstacle.reason)
        return anchored(kind, prior, terms, alpha) or kind.planned(prior, terms, alpha)

    return {name: planned(RULES[name]) for name in names}


def chosen_bound(prior: Losses, alpha: float) -> str:
    """Unless one is named: the theorem that needs nothing of the process, where nothing is known of it."""
    evidence = prior.evidence
    if evidence.settings.bound != "auto":
        return evidence.settings.bound
    if evidence.obstacle:
        return MODEL_FREE
    return MODEL_FREE if not evidence.is_theorem and ModelFree.planned(prior, evidence.terms, alpha).plan else "kl"


def form_of(name: str, fields: Mapping[str, object]) -> type[AnyRule]:
    """The class of a saved rule, which its fields tell."""
    if "reason" in fields:
        return Unavailable
    return ANCHORED[RULES[name]] if "step" in fields else RULES[name]
