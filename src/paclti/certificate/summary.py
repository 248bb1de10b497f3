"""What a certificate says, as typed records. Their fields are the keys of its JSON; docs/reference.md explains them."""

from dataclasses import dataclass, field

import numpy as np

from paclti.bounds.renyi import RenyiConstants
from paclti.bounds.statement import Bound, ScoreGain, Skill
from paclti.common import values
from paclti.common.errors import Notice
from paclti.common.settings import SavedSettings
from paclti.core.evidence import ProcessFacts
from paclti.core.problem import Candidate
from paclti.data.record import LONGEST_AUTO_WASHOUT
from paclti.data.structure import channel_delays
from paclti.inference.diagnostics import Health
from paclti.inference.divergence import DivergenceFigures
from paclti.posteriors.fit import FilterFacts, GuideFacts, OptimalFacts

JSON_FORMAT = 1  # keys are only ever added


@dataclass(frozen=True)
class Offsets:
    inputs: list[float]
    outputs: list[float]


@dataclass(frozen=True, kw_only=True)
class ScoredRows:
    """The first and the last. They are counted from 1, through all experiments."""

    first: int
    last: int
    first_time: str | None = None
    last_time: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelFreeFacts:
    cap: float | None
    capped_share: float | None
    stretches: int
    stretch_rows: int | None
    memory: int | None
    steady: bool
    exact: bool  # False only in formats 2 and 3, whose offsets could have seen the scored rows
    within_range: bool  # whether the signals wander, so that the long run is meant only within their recorded range
    reasons: list[str]  # why there is no such bound, or why the errors are not steady


@dataclass(frozen=True, kw_only=True)
class Description:
    """The part of the summary that is settled once the draws are made."""

    format: int
    method: str
    family: str
    order: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    prior_rows: int
    rows_scored: int
    segments: int
    inverse_temperature: float
    confidence: float
    evidence: str
    bound: str
    empirical_loss: float
    empirical_loss_mcse: float
    output_variance: float
    persistence_loss: float
    loss_per_output: dict[str, float]
    true_loss: float | None
    offsets: Offsets
    settings: SavedSettings
    candidates: int
    custom_prior: bool
    process: ProcessFacts
    sampler: Health
    guide: GuideFacts | None = None
    optimal: OptimalFacts | None = None
    selection: list[Candidate] | None = None
    stable_share: float | None = None
    filter: FilterFacts | None = None
    share: float = 1.0  # as in `Problem`
    steps: int = 1  # how far ahead columns of forecasts were made
    scored: ScoredRows | None = None  # None before format 5

    @property
    def alpha(self) -> float:
        return (1 - self.confidence) * self.share / self.candidates

    @property
    def which_rows(self) -> str:
        """Those that a claim is about."""
        if (rows := self.scored) is None:
            return f"the {self.rows_scored:,} scored rows"
        is_whole = rows.last - rows.first + 1 == self.rows_scored
        which = "rows" if is_whole else f"the {self.rows_scored:,} scored rows from"
        times = f" ({rows.first_time} to {rows.last_time})" if rows.first_time else ""
        return f"{which} {rows.first:,} to {rows.last:,}{times}"

    @property
    def washout(self) -> int:
        """After a start in new data, whose length is not known."""
        return LONGEST_AUTO_WASHOUT if isinstance(self.settings.washout, str) else self.settings.washout

    @property
    def delays(self) -> np.ndarray:
        return channel_delays(np.broadcast_to(self.settings.delay or 0, len(self.inputs)), len(self.outputs))

    @property
    def channel_offsets(self) -> np.ndarray:
        return np.array(self.offsets.inputs + self.offsets.outputs)

    @property
    def weights(self) -> np.ndarray:
        return values.weight_matrix(self.settings.weights, len(self.outputs))


@dataclass(frozen=True)
class AnchorFacts:
    """The two parts of an anchored bound, whose value is `bound` + `step`."""

    loss: float  # the anchor's measured error
    bound: float  # on its true error
    step: float  # on the posterior's true error less the anchor's
    cap: float  # on that difference, over each stretch
    capped_share: float  # of the measured error: what that cap took off, and was added as measured


@dataclass(frozen=True)
class FitPercent:
    """100 (1 − ‖y − ŷ‖/‖y − ȳ‖) for each output."""

    one_step: list[float]
    simulation: list[float]


@dataclass(frozen=True, kw_only=True)
class LaterError:
    """On held-out rows, beside a bound."""

    rows: int
    loss: float
    standard_error: float
    within_bound: bool
    alarm_row: int | None


@dataclass(frozen=True, kw_only=True)
class Holdout(LaterError):
    fit: FitPercent
    band_coverage: list[float]  # the share of each output within the 90% band of the free run
    horizons: dict[str, LaterError] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Summary(Description):
    divergence: DivergenceFigures
    constants: RenyiConstants
    inflation: float
    bounds: dict[str, Bound]
    warnings: list[Notice]
    verdict: str
    reliable: bool
    holds_as_recorded: bool = False  # whether the verdict's claim for the scored rows is a theorem as it stands
    model_free: ModelFreeFacts | None = None
    anchor: AnchorFacts | None
    skill: dict[str, Skill]
    per_output: dict[str, Bound]
    horizons: dict[str, Bound] | None = None
    holdout: Holdout | None = None
    scores: dict[str, dict[str, ScoreGain]] = field(default_factory=dict)  # by score, and then by baseline

    @property
    def chosen(self) -> Bound:
        return self.bounds[self.bound]

    @property
    def beats_arx_as_a_distribution(self) -> bool:
        """Then it is of use whatever its mean does, as a model of volatility is."""
        return bool((gain := self.scores.get("log", {}).get("arx")) and gain.shown)

    @property
    def own_baseline(self) -> str:
        """The key of `skill` that the verdict speaks of. A predictor that reads no outputs has no last value."""
        return "last" if self.settings.past_outputs else "mean"
