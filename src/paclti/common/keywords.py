"""The keywords of `certify` as an editor and a type checker see them. `Settings` has their defaults and checks."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, TypedDict

from numpy.typing import ArrayLike

from paclti.common.kinds import Json, UserData
from paclti.common.output import FilePath

if TYPE_CHECKING:
    from paclti.linear.generator import Generator
    from paclti.linear.process import Limits


class ModelKeywords(TypedDict, total=False):
    """Those that neither shape a model nor sample it, and so apply to predictors made elsewhere."""

    delay: int | Sequence[int] | None
    weights: ArrayLike | str | None
    horizons: int | Sequence[int] | None
    holdout: float
    against: Mapping[str, UserData] | None
    confidence: float
    bound: str
    memory: int | str
    prior_fraction: float
    washout: int | str
    standardize: bool
    missing: float | Sequence[float]
    real: float | Sequence[float]
    offsets: str | Mapping[str, float]
    generator: "Generator | Json | FilePath | None"
    limits: "Limits | Json | FilePath | None"
    gaussian: bool
    sample_time: float | None
    seed: int
    progress: bool | None


class SamplerKeywords(ModelKeywords, total=False):
    """Those for a NumPyro model of the user's own."""

    max_pole: float
    log_likelihood: bool
    chains: int
    draws: int
    warmup: int
    target_accept_prob: float | None


class CertifyKeywords(SamplerKeywords, total=False):
    order: int | str
    family: str | None
    past_outputs: bool
    feedthrough: bool
    difference: int
    seasons: int | Sequence[int] | None
    season_clock: str
    inverse_temperature: float | str
    prior_inverse_temperature: float | str
    prior_scale: float | str
    lag_prior: str
    pole_scale: float | str
    prior: Callable[..., object] | None
    method: str | Callable[..., object]
    objective: str
    exact_gains: bool | None
    executor: Executor | None


MODEL_SETTINGS = tuple(ModelKeywords.__annotations__)
SAMPLER_SETTINGS = tuple(SamplerKeywords.__annotations__)
