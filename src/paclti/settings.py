"""Every keyword of `certify`, with its default and its check."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from paclti.errors import InputError
from paclti.options import values
from paclti.options.limits import Limits
from paclti.systems.generator import Generator

FAMILIES = ("state-space", "arx")
BOUNDS = ("renyi", "weighted", "kl")
GUIDES = ("diagonal", "full", "laplace", "flow")
METHODS = ("nuts", "optimal", *GUIDES)
MOST_STATES = 30
MOST_ARX_LAGS = 100
MOST_GAINS = 1000
LONGEST_DELAY = 1000
HIGHEST_CAP = 0.9995


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords, checked as far as they can be without the data."""

    order: int | str
    family: str | None = None
    past_outputs: bool = True
    feedthrough: bool = False
    delay: Any = None
    weights: Any = None
    confidence: float = 0.95
    bound: str = "kl"
    inverse_temperature: float | str = "auto"
    prior_fraction: float = 0.5
    prior_inverse_temperature: float | str = "bayes"
    prior_scale: float | str = "auto"
    prior: Callable[..., Any] | None = None
    max_pole: float = 0.99
    washout: int | str = "auto"
    standardize: bool = True
    generator: Any = None
    limits: Any = None
    gaussian: bool = False
    method: str = "nuts"
    objective: str = "elbo"
    exact_gains: bool = False
    sample_time: float | None = None
    chains: int = 4
    draws: int = 1000
    warmup: int = 150
    seed: int = 0
    progress: bool | None = None
    executor: Executor | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        values.check_keys(keywords, [field.name for field in fields(cls)])
        if "order" not in keywords:
            raise InputError("order is missing. Give the number of states, such as order=4, or 'auto'.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, value in self._checked().items():
            object.__setattr__(self, name, value)
        self._refuse_conflicts()

    @property
    def evidence(self) -> str:
        return "known" if self.generator else "assumed" if self.limits else "estimated"

    @property
    def noise_weights(self) -> bool:
        return isinstance(self.weights, str)

    def _checked(self) -> dict[str, Any]:
        if self.family is not None:
            values.choice("family", self.family, FAMILIES)
        values.choice("bound", self.bound, BOUNDS)
        values.choice("method", self.method, METHODS)
        values.choice("objective", self.objective, ("elbo", "bound"))
        if self.noise_weights:
            values.choice("weights, as a word,", self.weights, ("noise",))
        switches = ("past_outputs", "feedthrough", "standardize", "gaussian", "exact_gains")
        checked: dict[str, Any] = {name: values.flag(name, getattr(self, name)) for name in switches}
        for name, most in (("order", MOST_ARX_LAGS if self.family == "arx" else MOST_STATES), ("washout", None)):
            if not (isinstance(value := getattr(self, name), str) and value == "auto"):
                checked[name] = values.whole(name, value, int(name == "order"), most, " or 'auto'")
        if self.delay is not None:
            delays = [values.whole("delay", lag, 0, LONGEST_DELAY) for lag in np.ravel(self.delay).tolist()]
            checked["delay"] = tuple(delays) if np.ndim(self.delay) else delays[0]
        if self.sample_time is not None:
            checked["sample_time"] = values.positive("sample_time", self.sample_time)
        if not values.is_number(self.max_pole) or not 0 < self.max_pole <= HIGHEST_CAP:
            raise InputError(
                f"max_pole must be above 0 and at most {HIGHEST_CAP}, so that every predictor is "
                f"stable, but is {self.max_pole!r}. Try 0.99."
            )
        return checked | {
            "max_pole": float(self.max_pole),
            "confidence": values.share("confidence", self.confidence, 0.95),
            "prior_fraction": values.share("prior_fraction", self.prior_fraction, 0.5, zero=True),
            "inverse_temperature": values.positive("inverse_temperature", self.inverse_temperature, ("auto", "bayes")),
            "prior_inverse_temperature": values.positive(
                "prior_inverse_temperature", self.prior_inverse_temperature, ("bayes",), zero=True
            ),
            "prior_scale": values.positive("prior_scale", self.prior_scale, ("auto",)),
            "generator": loaded("generator", self.generator, Generator),
            "limits": loaded("limits", self.limits, Limits),
            "chains": values.whole("chains", self.chains, 1, 64),
            "draws": values.whole("draws", self.draws, 10, 10**5),
            "warmup": values.whole("warmup", self.warmup, 4, 10**5),
            "seed": values.whole("seed", self.seed, 0),
        }

    def _refuse_conflicts(self) -> None:
        conflicts = {
            "Both generator and limits are given, but a certificate rests on one kind of evidence. "
            "Keep one of them.": self.generator and self.limits,
            "gaussian=True contradicts the generator, whose noise is not all Gaussian. "
            "Leave gaussian out.": self.gaussian and self.generator and not self.generator.gaussian,
            f"weights='noise' needs prior rows under {self.evidence} evidence, or the weights would depend "
            "on the scored rows. Raise prior_fraction above 0, or give the weights as numbers.": (
                self.noise_weights and not self.prior_fraction and self.evidence != "estimated"
            ),
            "objective='bound' trains a guide by its gradient. Use it with method 'diagonal', 'full' "
            "or 'flow'.": self.objective == "bound" and self.method not in ("diagonal", "full", "flow"),
            "objective='bound' trains the gains too. Leave exact_gains out.": (
                self.objective == "bound" and self.exact_gains
            ),
            f"exact_gains applies to guides. Use it with a method among {', '.join(GUIDES)}.": (
                self.exact_gains and self.method not in GUIDES
            ),
            "prior must be a NumPyro function that returns the lattice parameters and the gains. "
            "For the width of the usual prior, use prior_scale.": self.prior is not None and not callable(self.prior),
            "executor must be a concurrent.futures.Executor. For Dask, give client.get_executor().": (
                self.executor is not None and not isinstance(self.executor, Executor)
            ),
            "A prior of your own needs a fixed order and method='nuts'. Give both.": (
                self.prior is not None and (self.order == "auto" or self.method != "nuts")
            ),
        }
        for message, applies in conflicts.items():
            if applies:
                raise InputError(message)


def loaded(name: str, value: Any, kind: Any) -> Any:
    """A `Generator` or `Limits` from itself, its keys, or the path of its file."""
    if value is None or isinstance(value, kind):
        return value
    if isinstance(value, Mapping):
        return kind.from_dict(dict(value))
    if isinstance(value, str | os.PathLike):
        return kind.from_toml(value)
    raise InputError(f"{name} must be a paclti.{kind.__name__} or the path of its TOML file, but is {value!r}.")
