"""What every method hands on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paclti.bounds.claim import Rules
from paclti.bounds.rule import Sample
from paclti.common.assumptions import Finding
from paclti.common.kinds import Json
from paclti.core.losses import Losses
from paclti.core.scores import FutureScores
from paclti.inference.divergence import Divergence
from paclti.inference.health import Health
from paclti.inference.mbar import Tilt
from paclti.inference.traces import Groups
from paclti.linear.families.marginal import Parameters, Scales


@dataclass(frozen=True, kw_only=True)
class GuideFacts:
    objective: str
    converged: bool
    approximates: str
    kl_to_gibbs: float
    pareto_k: float | None  # of the weights q/π, before the cut
    kept: float | None = None  # P, the guide's mass that the cut leaves; None only from format 1
    # The next three are None before format 4.
    pareto_k_to_gibbs: float | None = None  # of the weights that would make it the sampled posterior
    width: float | None = None  # the least ratio of its standard deviation to the sampled posterior's
    narrowest: str | None = None  # the variable that has it


@dataclass(frozen=True)
class BestGibbs:
    empirical_loss: float
    log_d2: float
    r_n: float
    value: float


@dataclass(frozen=True)
class OptimalFacts:
    tau: float
    gibbs: BestGibbs


@dataclass(frozen=True)
class Curve:
    """The Gibbs posterior's measured error and each bound's value, against λ."""

    inverse_temperature: list[float]
    empirical_loss: list[float]
    bounds: dict[str, list[float]]


class SiteLabels(NamedTuple):
    """As ArviZ takes them."""

    dimensions: dict[str, list[str]]  # for each site
    coordinates: dict[str, object]  # for each dimension


class RungTrace(NamedTuple):
    tilt: Tilt
    loss: np.ndarray
    sample_stats: dict[str, np.ndarray]  # under ArviZ's names


@dataclass(frozen=True, kw_only=True)
class DrawDetails:
    """What a method knows of the posterior's draws beside their matrices. It goes into the trace."""

    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    sites: dict[str, np.ndarray] = field(default_factory=dict)  # those of a user's model or prior
    parameters: Parameters | None = None
    log_prior: np.ndarray | None = None  # less its normaliser
    training: np.ndarray = field(default_factory=lambda: np.zeros(0))  # a guide's objective, step by step


@dataclass(frozen=True, kw_only=True)
class PriorDetails:
    """Likewise for the prior, which all the methods on one ladder share."""

    sites: dict[str, np.ndarray] = field(default_factory=dict)
    u: np.ndarray = field(default_factory=lambda: np.zeros(0))
    base: Losses | None = None  # a few draws of the prior before it learned
    scales: Scales | None = None  # None under a prior of the user's own


@dataclass(frozen=True)
class Foreign:
    """For predictors made elsewhere, which belong to no family of ours."""

    order: int
    stable_share: float | None = None  # of a user's posterior, whose unstable draws are left out
    labels: SiteLabels | None = None
    has_own_matrices: bool = True  # False if they were derived from a NumPyro model, or there are none
    call: Json | None = None  # how a NumPyro model is called, to run it again after loading


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The draws of π and ρ, their divergence and their health, however they were made."""

    method: str
    inverse_temperature: float
    sample: Sample
    rules: Rules  # every bound, planned on the prior
    divergence: Divergence
    log_ratio: np.ndarray  # ln(ρ/π)
    most_likely: Losses  # one predictor, as is the next
    mean: Losses  # of the parameters
    health: Health
    findings: tuple[Finding, ...] = ()

    ladder: dict[float, RungTrace] = field(default_factory=dict)
    details: DrawDetails = field(default_factory=DrawDetails)
    prior: PriorDetails = field(default_factory=PriorDetails)
    foreign: Foreign | None = None
    scores: FutureScores | None = None
    own_groups: Groups = field(default_factory=dict)  # of the trace, which a user's model gives itself
    curve: Curve | None = None
    guide: GuideFacts | None = None
    optimal: OptimalFacts | None = None

    @property
    def draws(self) -> Losses:
        return self.sample.posterior
