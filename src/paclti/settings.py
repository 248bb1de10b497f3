"""Every keyword of `certify`, with its default and its check."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from paclti import values
from paclti.errors import InputError
from paclti.kinds import Keywords, UserData
from paclti.registry import BOUNDS, FAMILIES, GUIDES, METHODS, MODEL_FREE
from paclti.systems.generator import Generator
from paclti.systems.limits import Limits

DEFAULT_FAMILY = next(iter(FAMILIES))
MOST_GAINS = 1000
LONGEST_DELAY = 1000
LONGEST_HORIZON = 1000
MOST_DRAWS = 2_000_000  # in all chains together
LOWEST_CAP = 1e-6
HIGHEST_CAP = 0.9995
Stated = TypeVar("Stated", Generator, Limits)
_SCALE_RANGES = {"prior_scale": (1e-12, 1e12), "pole_scale": (1e-6, 1e3)}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords, checked as far as they can be without the data."""

    order: int | str = "auto"
    family: str | None = None
    past_outputs: bool = True
    feedthrough: bool = False
    delay: int | tuple[int, ...] | None = None
    difference: int = 0
    seasons: tuple[int, ...] | None = None
    season_clock: str = "auto"
    weights: ArrayLike | str | None = None
    horizons: tuple[int, ...] | None = None
    holdout: float = 0.0
    against: Mapping[str, object] | None = None
    confidence: float = 0.95
    bound: str = "auto"
    memory: int | str = "auto"
    inverse_temperature: float | str = "auto"
    prior_fraction: float = 0.5
    prior_inverse_temperature: float | str = "bayes"
    prior_scale: float | str = "auto"
    lag_prior: str = "auto"
    pole_scale: float | str = "auto"
    prior: Callable[..., Any] | None = None
    max_pole: float = 0.99
    washout: int | str = "auto"
    standardize: bool = True
    missing: tuple[float, ...] = ()
    real: tuple[float, ...] = ()
    offsets: str | Mapping[str, float] = "auto"
    generator: Generator | None = None
    limits: Limits | None = None
    gaussian: bool = False
    method: str | Callable[..., object] = "nuts"
    objective: str = "elbo"
    exact_gains: bool | None = None
    log_likelihood: bool = False
    sample_time: float | None = None
    chains: int = 4
    draws: int = 1000
    warmup: int = 150
    target_accept_prob: float | None = None
    seed: int = 0
    progress: bool | None = None
    executor: Executor | None = None
    as_given: Mapping[str, Any] = field(default_factory=dict, repr=False)  # no setting: the keywords before any choice

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        values.check_keys(keywords, SETTINGS)
        return cls(**keywords, as_given=dict(keywords))

    def __post_init__(self) -> None:
        for name, value in self._checked().items():
            object.__setattr__(self, name, value)
        self._refuse_conflicts()

    @property
    def noise_weights(self) -> bool:
        return isinstance(self.weights, str)

    def _checked(self) -> Keywords:
        if self.family is not None:
            values.choice("family", self.family, FAMILIES)
        values.choice("bound", self.bound, ("auto", *BOUNDS))
        if not callable(self.method):
            values.choice("method, unless it is a NumPyro autoguide class,", self.method, METHODS)
        values.choice("lag_prior", self.lag_prior, ("auto", "learned", "flat"))
        values.choice("season_clock", self.season_clock, ("auto", "local", "elapsed"))
        values.choice("objective", self.objective, ("elbo", "bound"))
        if self.noise_weights:
            values.choice("weights, as a word,", self.weights, ("noise",))
        switches = ("past_outputs", "feedthrough", "standardize", "gaussian", "log_likelihood")
        checked: Keywords = {name: values.flag(name, getattr(self, name)) for name in switches}
        if self.exact_gains is not None:
            checked["exact_gains"] = values.flag("exact_gains", self.exact_gains)
        if self.order != "auto":
            highest = FAMILIES[self.family or DEFAULT_FAMILY].highest_order
            checked["order"] = values.whole("order", self.order, 1, highest, " or 'auto'")
        if self.washout != "auto":
            checked["washout"] = values.whole("washout", self.washout, 0, values.MOST_ROWS, " or 'auto'")
        if self.memory != "auto":
            checked["memory"] = values.whole("memory", self.memory, 0, values.MOST_ROWS, " or 'auto'")
        if isinstance(self.offsets, Mapping):
            checked["offsets"] = {
                str(name): values.finite(f"The offset of {name!r}", value) for name, value in self.offsets.items()
            }
        else:
            values.choice("offsets, unless it is {name: value},", self.offsets, ("auto", "mean", "start"))
        if self.delay is not None:
            delays = [values.whole("delay", lag, 0, LONGEST_DELAY) for lag in np.ravel(self.delay).tolist()]
            checked["delay"] = tuple(delays) if np.ndim(self.delay) else delays[0]
        if self.horizons is not None:
            checked["horizons"] = values.wholes("Each of horizons", self.horizons, 1, LONGEST_HORIZON) or None
        if self.seasons is not None:
            checked["seasons"] = values.wholes("Each of seasons", self.seasons, 2, values.MOST_ROWS) or None
        if self.target_accept_prob is not None:
            checked["target_accept_prob"] = values.share("target_accept_prob", self.target_accept_prob, 0.95)
        if self.against is not None:
            checked["against"] = _named_baselines(self.against) or None
        for name, allowed in _SCALE_RANGES.items():
            checked[name] = values.within(name, values.positive(name, getattr(self, name), ("auto",)), *allowed)
        for name in ("missing", "real"):
            checked[name] = tuple(np.ravel(values.numeric(name, getattr(self, name), "a number or a list")).tolist())
        checked["sample_time"] = values.sample_time(self.sample_time)
        if not values.is_number(self.max_pole) or not LOWEST_CAP <= self.max_pole <= HIGHEST_CAP:
            raise InputError(
                f"max_pole must be between {LOWEST_CAP:g} and {HIGHEST_CAP}, so that every predictor is "
                f"stable, but is {self.max_pole!r}. Try 0.99."
            )
        return checked | {
            "max_pole": float(self.max_pole),
            "difference": values.whole("difference", self.difference, 0, 2),
            "holdout": values.share("holdout", self.holdout, 0.3, zero=True),
            "confidence": values.share("confidence", self.confidence, 0.95),
            "prior_fraction": values.share("prior_fraction", self.prior_fraction, 0.5, zero=True),
            "inverse_temperature": values.positive("inverse_temperature", self.inverse_temperature, ("auto", "bayes")),
            "prior_inverse_temperature": values.positive(
                "prior_inverse_temperature", self.prior_inverse_temperature, ("bayes",), zero=True
            ),
            "generator": loaded("generator", self.generator, Generator),
            "limits": loaded("limits", self.limits, Limits),
            "chains": values.whole("chains", self.chains, 1, 64),
            "draws": values.whole("draws", self.draws, 10, 10**5),
            "warmup": values.whole("warmup", self.warmup, 4, 10**5),
            "seed": values.whole("seed", self.seed, 0),
        }

    def _refuse_conflicts(self) -> None:
        is_guide = callable(self.method) or self.method in GUIDES
        if self.chains * self.draws > MOST_DRAWS:
            raise InputError(
                f"{self.chains} chains of {self.draws:,} draws would take many gigabytes of memory, and at most "
                f"{MOST_DRAWS:,} draws in all are supported. Lower draws or chains; a few thousand usually suffice."
            )
        if self.generator and self.limits:
            raise InputError(
                "Both generator and limits are given, but a certificate rests on one kind of evidence. "
                "Keep one of them."
            )
        if (self.generator or self.limits) and self.offsets != "auto":
            raise InputError(
                "With a generator or limits the offsets are their mean: any other would put a bias into the error "
                "that the bounds leave out. Leave offsets out, and state input_mean and output_mean there."
            )
        if self.seasons and (self.generator or self.limits):
            raise InputError("A generator or limits describe a process with a constant mean. Leave seasons out.")
        if self.seasons and not self.prior_fraction:
            raise InputError("Seasonal means come from the prior rows, and there are none. Raise prior_fraction.")
        if self.difference and not self.past_outputs:
            raise InputError(
                "A predictor of differences adds them to the last output, so it reads past outputs. Leave out "
                "difference or past_outputs=False."
            )
        if self.bound == MODEL_FREE and not self.prior_fraction:
            raise InputError(
                "bound='model-free' chooses its stretches and its cap on the prior rows, and there are none. "
                "Raise prior_fraction above 0."
            )
        if self.gaussian and self.generator and not self.generator.gaussian:
            raise InputError(
                "gaussian=True contradicts the generator, whose noise is not all Gaussian. Leave gaussian out."
            )
        if self.objective == "bound" and (not is_guide or self.method == "laplace"):
            raise InputError(
                "objective='bound' trains a guide by its gradient. Use it with method 'diagonal', 'full' or 'flow'."
            )
        if self.objective == "bound" and self.exact_gains:
            raise InputError("objective='bound' trains the gains too. Leave exact_gains out.")
        if self.exact_gains and not is_guide:
            raise InputError(f"exact_gains applies to guides. Use it with a method among {', '.join(GUIDES)}.")
        if any(hasattr(self.prior, name) for name in ("dt", "K")):
            raise InputError(
                "prior is a model, not a distribution. To bound a model made elsewhere, use certify_model."
            )
        if self.prior is not None and not callable(self.prior):
            raise InputError(
                "prior must be a NumPyro function that returns the lattice parameters and the gains. "
                "For the width of the usual prior, use prior_scale."
            )
        if self.log_likelihood and self.method == "optimal":
            raise InputError(
                "method='optimal' gives no Bayesian posterior, so loo would be wrong. Leave it or log_likelihood out."
            )
        if self.prior is not None and (self.order == "auto" or self.method == "optimal"):
            raise InputError("A prior of your own needs a fixed order, and method 'nuts' or a guide. Give both.")
        if self.prior is not None and (self.exact_gains or self.objective == "bound"):
            raise InputError(
                "Under a prior of your own a guide is fitted to all parameters, by the ELBO. Leave out exact_gains "
                "and objective."
            )
        if self.lag_prior == "learned" and self.family != "arx" and (self.family or self.order != "auto"):
            raise InputError("lag_prior='learned' is a prior on the lags of an ARX model. Give family='arx' too.")
        if self.lag_prior == "learned" and (self.prior or not (self.prior_fraction and self.prior_inverse_temperature)):
            raise InputError(
                "lag_prior='learned' is learned from the prior rows, and takes the place of a prior of your own. Keep "
                "prior_fraction and prior_inverse_temperature above 0, and leave prior out."
            )
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise InputError("executor must be a concurrent.futures.Executor. For Dask, give client.get_executor().")


SETTINGS = tuple(each.name for each in fields(Settings) if each.name != "as_given")


def _named_baselines(against: UserData) -> Keywords:
    if not isinstance(against, Mapping) or not all(isinstance(name, str) and name for name in against):
        raise InputError(
            f"against must give each baseline a name, as in {{'yesterday': 48, 'old': model}}, but is {against!r}."
        )
    if taken := {"last", "mean"} & set(against):
        raise InputError(f"In against, the name {taken.pop()!r} belongs to a baseline of our own. Choose another.")
    return dict(against)


def loaded(name: str, value: object, kind: type[Stated]) -> Stated | None:
    """A `Generator` or `Limits` from itself, its keys, or the path of its file."""
    if value is None or isinstance(value, kind):
        return value
    if isinstance(value, Mapping):
        return kind.from_dict(dict(value))
    if isinstance(value, str | os.PathLike):
        return kind.from_toml(value)
    raise InputError(f"{name} must be a paclti.{kind.__name__} or the path of its TOML file, but is {value!r}.")
