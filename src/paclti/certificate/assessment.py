"""What the record says of a fit, beyond the draws themselves. A trace holds it as one JSON attribute."""

from dataclasses import dataclass, field

from paclti.bounds.claim import Claim
from paclti.certificate.summary import Description, FitPercent, ModelFreeFacts
from paclti.common.kinds import Json
from paclti.core.deployment import Deployment
from paclti.core.evidence import Identifiability
from paclti.inference.divergence import Divergence
from paclti.plant.pairs import Pair
from paclti.posteriors.fit import Curve

FORMAT = 5  # of the trace, and of the file that holds it
ATTRIBUTE = "paclti"  # of the posterior group
STORED_KINDS = ("draw", "map", "mean")
ONE_STEP = "one_step"  # the keys of the claims
DRAW = "draw"


def horizon_key(steps: int) -> str:
    return f"steps_{steps}"


def output_key(index: int) -> str:
    """A lone output without weights has no claim of its own, because that of one step is the same."""
    return f"output_{index}"


@dataclass(frozen=True)
class ModelFigures:
    empirical_loss: float
    distance: float  # the RMS of its predictions less the averaged ones


@dataclass(frozen=True)
class Correlations:
    rows: int
    values: list[list[list[float]]]  # [output][its own past, then each input's][lag − 1]


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    """Which data a certificate was made from, and with what."""

    sources: list[str]  # the files' names, without their folders
    rows: int
    period: list[float]  # the first and the last time, if there are any
    sha256: str  # of the channels' values, as little-endian float64 row by row
    version: str


@dataclass(frozen=True)
class HeldOut:
    """The held-out rows' squared errors are in the trace's `holdout` group."""

    fit: FitPercent
    band_coverage: list[float]


@dataclass(frozen=True)
class PlainGains:
    """[output][input]: steady-state gains by least squares, which a model of too low an order must not exclude."""

    values: list[list[float]]
    errors: list[list[float]]  # standard errors


@dataclass(frozen=True, kw_only=True)
class Assessment:
    format: int
    description: Description
    claims: dict[str, Claim]
    divergence: Divergence | None  # None before format 4, where the ladder gives it
    model_free: ModelFreeFacts | None  # None only from format 1
    constants_pareto_k: float
    models: dict[str, ModelFigures]
    draw_log_ratio: float
    identifiability: Identifiability | None
    error_covariance: list[list[float]]
    correlations: Correlations
    curve: Curve | None
    deployment: Deployment
    held_out: HeldOut | None = None
    output_variances: list[float] = field(default_factory=list)
    plant: list[Pair] = field(default_factory=list)  # a pair that is missing has the figures that the draws imply
    plain_gains: PlainGains | None = None  # only from format 3
    fingerprint: Fingerprint | None = None  # None before format 3
    asked: Json | None = None  # the settings as the user gave them, for a refit; None before format 4
    call: Json | None = None  # as in `Fit`
