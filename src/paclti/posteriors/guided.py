"""The one way from a guide's draws to a fit, for our families and a user's model alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from paclti.common.assumptions import Finding, advice
from paclti.common.batches import members
from paclti.common.errors import PacltiError
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors
from paclti.core.scores import of_a_guide
from paclti.inference.cut import PILOT_DRAWS, Cut, cut_guide, enough_draws
from paclti.inference.diagnostics import Estimate, effective_size, pareto_k, r_hat
from paclti.inference.mbar import Mbar, Tilt
from paclti.inference.target import Draws, Values
from paclti.inference.traces import group
from paclti.posteriors.fit import Fit, GuideFacts

_NARROW = 0.5  # an interval of half the width covers two runs in three where it promises 95%


class Training(NamedTuple):
    objective: str
    converged: bool
    approximates: str
    losses: np.ndarray


class Proposals(NamedTuple):
    """Flat, independent draws of a guide q, with what the model says of them."""

    values: Values
    tempered: np.ndarray  # the loss that the inverse temperature multiplies
    log_density: np.ndarray  # ln q
    log_prior: np.ndarray  # ln π, less its normaliser
    stable_share: float | None = None  # where q was kept to its stable draws


class SampledModel(ABC):
    """A model whose ladder has been sampled. A guide takes its prior, its temperature and its health from that."""

    @property
    @abstractmethod
    def plain_fit(self) -> Fit:
        """The sampled posterior, before it is `described`."""

    @property
    @abstractmethod
    def reported(self) -> Draws:
        """That posterior's."""

    @property
    @abstractmethod
    def log_prior_normaliser(self) -> Estimate: ...

    @abstractmethod
    def losses(self, draws: Draws) -> Losses: ...

    @abstractmethod
    def with_distribution(self, predictors: Predictors) -> Predictors:
        """With the noise of the model's likelihood."""

    @abstractmethod
    def compared(self, draws: Draws, losses: Losses) -> Values:
        """The variables in which a guide's spread is held against that of the sampled posterior."""

    @abstractmethod
    def described(self, fit: Fit, draws: Draws, log_prior: np.ndarray | None = None) -> Fit:
        """With all that the model adds for these draws, such as its sites and groups."""

    @cached_property
    def sampled_fit(self) -> Fit:
        return self.described(self.plain_fit, self.reported)


def guided_fit(
    model: SampledModel, propose: Callable[[int], Proposals], training: Training, failure: PacltiError
) -> Fit:
    """`propose` gives at least so many further draws. `failure` is raised if too few lie where π has density."""
    sampled = model.plain_fit
    shape = sampled.problem.settings.chains, sampled.problem.settings.draws
    normaliser = model.log_prior_normaliser

    def log_ratio(found: Proposals) -> np.ndarray:
        return np.nan_to_num(found.log_density - found.log_prior + normaliser.value, nan=np.inf, posinf=np.inf)

    pilot = log_ratio(propose(PILOT_DRAWS))
    found = propose(enough_draws(math.prod(shape), pilot))
    of_the_share = math.sqrt((1 - (found.stable_share or 1)) / len(found.tempered))
    if (cut := cut_guide(pilot, log_ratio(found), shape, math.hypot(normaliser.error, of_the_share))) is None:
        raise failure
    tempered, log_density = found.tempered[cut.chosen], found.log_density[cut.chosen]
    values = {site: members(each, cut.chosen) for site, each in found.values.items()}
    draws = Draws(Tilt.of_loss(tempered), tempered, values)
    losses = model.losses(draws)
    widths = _widths(model.compared(draws, losses), model.compared(model.reported, sampled.draws))
    facts = _facts(training, cut, _log_ratio_to_sampled(sampled, cut, tempered), widths)
    guided = replace(
        sampled,
        sample=sampled.sample._replace(posterior=losses, squared=losses.with_weights(cut.log_ratio)),
        divergence=cut.divergence,
        log_ratio=cut.log_ratio,
        most_likely=losses.likeliest(log_density),
        # The guide's own draws are independent, but the prior's normaliser and G₁ and G₂ come from the chains.
        health=replace(sampled.health, r_hat=r_hat(losses.loss), ess=effective_size(losses.loss)),
        findings=(*sampled.findings, *_findings(facts)),
        sample_stats={"lp": log_density},
        groups={"training": group({"objective": (("step",), training.losses)})} if len(training.losses) else {},
        guide=facts,
        scores=sampled.scores
        and of_a_guide(model.with_distribution(losses.predictors), losses.record, cut.divergence.kl),
        stable_share=found.stable_share,
    )
    return model.described(guided, draws, found.log_prior[cut.chosen])


def _log_ratio_to_sampled(sampled: Fit, cut: Cut, tempered: np.ndarray) -> np.ndarray | None:
    """At the guide's draws. None if the ladder cannot give the sampled posterior's density."""
    if math.isinf(sampled.divergence.kl):
        return None
    temperature = sampled.inverse_temperature
    log_z = Mbar({at: each.tilt for at, each in sampled.ladder.items()}).log_z(temperature)
    return cut.log_ratio + temperature * tempered + log_z


def _facts(training: Training, cut: Cut, excess: np.ndarray | None, widths: Mapping[str, float]) -> GuideFacts:
    narrowest = min(widths, key=widths.__getitem__)
    return GuideFacts(
        objective=training.objective,
        converged=training.converged,
        approximates=training.approximates,
        kl_to_gibbs=math.inf if excess is None else max(float(excess.mean()), 0.0),
        pareto_k=cut.divergence.pareto_k,
        kept=cut.kept,
        pareto_k_to_gibbs=math.inf if excess is None else pareto_k(-excess),
        width=widths[narrowest],
        narrowest=narrowest,
    )


def _widths(guided: Values, sampled: Values) -> dict[str, float]:
    """For each variable, the least ratio of the standard deviations."""
    widths = {}
    for name, own in guided.items():
        theirs = np.atleast_1d(sampled[name].std(axis=(0, 1)))
        varies = theirs > 1e-9 * np.abs(sampled[name]).max(initial=0)
        widths[name] = float(np.min(np.atleast_1d(own.std(axis=(0, 1)))[varies] / theirs[varies], initial=math.inf))
    return widths


def _findings(facts: GuideFacts) -> Iterator[Finding]:
    if not facts.converged:
        yield advice(
            "not_converged",
            "The guide's fit did not converge. Its bounds hold for the guide as it stands, but it is not the best "
            "of its kind. Try another guide, or NUTS.",
        )
    if facts.width is not None and facts.width < _NARROW:
        yield advice(
            "narrow_guide",
            f"In {facts.narrowest!r} the guide is {1 / max(facts.width, 1e-300):.3g} times narrower than the sampled "
            "posterior. Its bounds hold, but its intervals are too narrow. For those use a guide with a full "
            "covariance, or NUTS.",
        )
