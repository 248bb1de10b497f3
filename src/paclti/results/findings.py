"""What the record and the draws gave, beyond the draws themselves. A trace holds it as one JSON attribute."""

from dataclasses import dataclass, field

from paclti.assumptions import Finding
from paclti.bounds.skill import Contest
from paclti.checks.identifiability import PlainGains, Undetermined
from paclti.data.split.preprocessing import Preprocessing
from paclti.data.statistics.process_model import ProcessModel
from paclti.divergence.estimate import Divergence
from paclti.evidence.evidence import Identifiability, Terms
from paclti.kinds import Json
from paclti.posteriors.posterior import Curve
from paclti.results.summary import Description, Fit, ModelFreeFacts

FORMAT = 4  # of the trace, and of the file that holds it
ATTRIBUTE = "paclti"  # of the posterior group
CLUSTERS_IN_A_STRETCH = 8  # of large errors, over which the monitor averages
STORED_KINDS = ("draw", "map", "mean")
ONE_STEP = "one_step"  # the keys of the claims
DRAW = "draw"


def horizon_key(steps: int) -> str:
    return f"steps_{steps}"


def output_key(index: int) -> str:
    """A lone output without weights has no claim of its own, because that of one step is the same."""
    return f"output_{index}"


@dataclass(frozen=True)
class SavedClaim:
    """A `Claim` without its statistics, which are in the trace's `statistics` group."""

    empirical_loss: float
    terms: Terms
    rules: dict[str, Json]  # each rule's fields
    loss_error: float
    findings: tuple[Finding, ...]
    contests: dict[str, Contest] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelFigures:
    empirical_loss: float
    distance: float  # the RMS of its predictions less the averaged ones


@dataclass(frozen=True)
class Correlations:
    rows: int
    values: list[list[list[float]]]  # [output][its own past, then each input's][lag − 1]


@dataclass(frozen=True)
class Widening:
    """By what factor the variance of the error so many steps ahead exceeded the model's own, on the record."""

    steps: list[int]
    factors: list[list[float]]  # [steps][output]


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """What using the predictor on new data needs, beside its matrices and offsets."""

    preprocessing: Preprocessing
    widening: Widening
    monitor_rows: int
    settling: int  # the rows after a start that the monitor does not watch
    monitor_rows_ahead: dict[str, int] = field(default_factory=dict)  # for each certified horizon
    start_up: list[list[float]] = field(default_factory=list)  # [row after a start][output]: the sd of what it adds

    def stretch_rows(self, steps: int) -> int:
        """Over which the monitor averages. Formats 1 and 2 did not measure how errors `steps` ahead overlap."""
        return self.monitor_rows_ahead.get(str(steps), self.monitor_rows + CLUSTERS_IN_A_STRETCH * (steps - 1))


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

    fit: Fit
    band_coverage: list[float]


@dataclass(frozen=True, kw_only=True)
class Findings:
    format: int
    description: Description
    claims: dict[str, SavedClaim]
    divergence: Divergence | None  # None if the ladder gives it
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
    plain_gains: PlainGains | None = None
    undetermined: list[Undetermined] = field(default_factory=list)
    process_models: dict[str, ProcessModel] = field(default_factory=dict)  # for each output that has one
    fingerprint: Fingerprint | None = None  # None before format 3
