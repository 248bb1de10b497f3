"""Every keyword of `certify`: its default, meaning and check. Its docstring and its flag are made from them."""

# ruff: noqa: RUF009 (`_setting` gives a dataclass field)
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Keywords, UserData
from paclti.common.names import BOUNDS, FAMILIES, GUIDES, HIGHEST_ORDERS, METHODS, MODEL_FREE

DEFAULT_FAMILY = FAMILIES[0]
MOST_GAINS = 1000  # their covariance is factored for every draw
LONGEST_DELAY = 1000
LONGEST_HORIZON = 1000
MOST_DRAWS = 2_000_000  # in all chains together
LOWEST_CAP = 1e-6
HIGHEST_CAP = 0.9995  # responses then last tens of thousands of rows
SWITCH = "on|off"
_SCALE_RANGES = {"prior_scale": (1e-12, 1e12), "pole_scale": (1e-6, 1e3)}
# What a setting applies to: also a predictor made elsewhere; any model that is sampled here; or only our families.
_ANY_MODEL, _SAMPLED, _OUR_FAMILIES = range(3)


def _setting(default: Any, meaning: str, flag: str | None = None, scope: int = _OUR_FAMILIES) -> Any:
    """`flag` shows how its value is written on the command line; None if it is only for Python."""
    return field(default=default, metadata={"meaning": meaning, "flag": flag, "scope": scope})


@dataclass(frozen=True, kw_only=True)
class _HeadlineSettings:
    """Those that a summary gives at its top."""

    order: int | str = _setting("auto", 'The number of states, or of lags for ARX; or "auto".', flag="N|auto")
    family: str | None = _setting(
        None,
        '"state-space" or "arx". Unnamed it is state-space, and order="auto" may pick either.',
        flag="|".join(FAMILIES),
    )
    confidence: float = _setting(0.95, "The probability with which each bound holds.", flag="P", scope=_ANY_MODEL)
    bound: str = _setting(
        "auto",
        '"model-free", "kl", "weighted" or "renyi": the one that the verdict quotes. "auto" is '
        "model-free, but kl with a generator or limits, without prior rows, or on a record too short for that "
        "theorem.",
        flag="|".join(["auto", *BOUNDS]),
        scope=_ANY_MODEL,
    )
    inverse_temperature: float | str = _setting(
        "auto",
        'How sharply the posterior favours a low error, λ in exp(−λL̂): a number, or "bayes". "auto" is Bayes\'s too, '
        "but the bound chooses it under a generator, limits, a fixed prior or another `bound`.",
        flag="X|auto|bayes",
    )
    method: str | Callable[..., object] = _setting(
        "nuts",
        '"nuts", "optimal" (the renyi bound\'s minimiser among all densities), or a guide: "diagonal", "full", '
        '"laplace", "flow", a NumPyro autoguide class, or a function from a model to a guide.',
        flag="|".join(METHODS),
    )


@dataclass(frozen=True, kw_only=True)
class SavedSettings:
    """Those that a summary gives under `settings`, as they were resolved, and in a form that `certify` takes."""

    past_outputs: bool = _setting(True, "False gives a predictor that reads the inputs only.", flag=SWITCH)
    feedthrough: bool = _setting(False, "Let the present input act on the present prediction.", flag=SWITCH)
    delay: int | tuple[int, ...] | None = _setting(
        None, "By how many rows the inputs act late; one number, or one an input.", flag="N[,N...]", scope=_ANY_MODEL
    )
    difference: int = _setting(
        0, "1 or 2 models the outputs' differences. Everything is still reported for y itself.", flag="0|1|2"
    )
    seasons: tuple[int, ...] | None = _setting(
        None, "Periods in rows. Each channel's means over them, from the prior rows, are taken off.", flag="N[,N...]"
    )
    season_clock: str = _setting(
        "auto",
        'Whether daily and weekly seasons follow the "local" clock through summer time, or "elapsed" time. "auto"'
        ' lets the prior rows choose, and is "elapsed" where they hold no change of clock.',
        flag="auto|local|elapsed",
    )
    weights: ArrayLike | str | None = _setting(
        None,
        'W in the loss ‖W(y − ŷ)‖²: a matrix, its diagonal, or "noise" to whiten the errors.',
        flag="noise|W[,W...]",
        scope=_ANY_MODEL,
    )
    horizons: tuple[int, ...] | None = _setting(
        None, "Further k for which the k-step error is certified.", flag="K[,K...]", scope=_ANY_MODEL
    )
    holdout: float = _setting(
        0.0,
        "The share of the last rows that nothing is fitted to, and that the report tests on.",
        flag="P",
        scope=_ANY_MODEL,
    )
    scores: tuple[str, ...] | None = _setting(
        None,
        'Further scores to certify against the baselines, beside "log": "absolute", "crps", or "pinball:0.9" for that '
        "quantile.",
        flag="NAME,...",
        scope=_ANY_MODEL,
    )
    against: Mapping[str, object] | None = _setting(
        None,
        "Further baselines for `skill`, by name: a number of rows, for the value that long ago, or a model or "
        "certificate.",
        flag="NAME=ROWS|FILE,...",
        scope=_ANY_MODEL,
    )
    confidence_share: float = _setting(
        1.0,
        "The share of 1 − confidence that this fit gets. If you try k models and keep the best, give each 1/k.",
        flag="P",
        scope=_ANY_MODEL,
    )
    memory: int | str = _setting(
        "auto",
        'The rows skipped before each stretch of the model-free bound, or "auto".',
        flag="N|auto",
        scope=_ANY_MODEL,
    )
    prior_fraction: float = _setting(
        0.5,
        "The share of rows that teach the prior and are not scored; 0 for a fixed prior.",
        flag="P",
        scope=_ANY_MODEL,
    )
    prior_inverse_temperature: float | str = _setting(
        "bayes", 'λ₀, with which the prior learns from those rows, or "bayes".', flag="X|bayes"
    )
    prior_scale: float | str = _setting(
        "auto", 'The standard deviation of the standardised gains in the base prior, or "auto".', flag="X|auto"
    )
    lag_prior: str = _setting(
        "auto",
        'For ARX, "learned" learns how the gains fade with the lag, and "flat" gives all one variance. '
        '"auto" lets the prior rows choose.',
        flag="auto|learned|flat",
    )
    pole_scale: float | str = _setting(
        "auto",
        'The standard deviation of the lattice parameters u, which set the poles, in the base prior; or "auto".',
        flag="X|auto",
    )
    max_pole: float = _setting(0.99, "The cap on the radius of the predictor's poles.", flag="R", scope=_SAMPLED)
    washout: int | str = _setting(
        "auto",
        'Rows run but not scored at each segment\'s start; "auto" is a tenth, at most 50.',
        flag="N|auto",
        scope=_ANY_MODEL,
    )
    standardize: bool = _setting(True, "Centre and scale each channel internally.", flag=SWITCH, scope=_ANY_MODEL)
    missing: Any = _setting(
        (),
        'Values that stand for a missing one, such as -999; or such values by name, as in {"level": 0}.',
        scope=_ANY_MODEL,
    )
    real: tuple[float, ...] = _setting(
        (), "Values that look like placeholders, but were really measured.", flag="X[,X...]", scope=_ANY_MODEL
    )
    offsets: str | Mapping[str, float] = _setting(
        "auto",
        'What is taken off each channel: "mean" (of the prior rows), "start" (the first row), or a value for each '
        'name. "auto" is the prior rows\' operating point.',
        flag="auto|mean|start|NAME=X,...",
        scope=_ANY_MODEL,
    )
    intercept: bool | None = _setting(
        None,
        'Whether the predictor learns a constant. Unnamed, it does under order="auto", and where the prior rows leave '
        "the operating point open.",
        flag=SWITCH,
    )
    inputs_before: float | dict[str, float] | None = _setting(
        None,
        "For a log that begins at a step: the inputs at which the plant rested before it. One value, or one for each "
        "name.",
        flag="X|NAME=X,...",
    )
    generator: UserData = _setting(
        None, "A `Generator` or the path of its file, for `known` evidence.", flag="FILE", scope=_ANY_MODEL
    )
    limits: UserData = _setting(
        None, "A `Limits` or the path of its file, for `assumed` evidence.", flag="FILE", scope=_ANY_MODEL
    )
    gaussian: bool = _setting(
        False, "Your word that all the noise is Gaussian, the input's included.", flag=SWITCH, scope=_ANY_MODEL
    )
    objective: str = _setting(
        "elbo", 'What a guide is trained on: "elbo", or the chosen "bound" itself.', flag="elbo|bound"
    )
    exact_gains: bool | None = _setting(
        None,
        "Let a guide approximate only the lattice parameters, and leave the gains exact. Unnamed, it is true for "
        "state-space predictors.",
        flag=SWITCH,
    )
    log_likelihood: bool = _setting(
        False,
        "Add ArviZ's `log_likelihood` and `log_prior` groups, over the scored rows.",
        flag=SWITCH,
        scope=_SAMPLED,
    )
    sample_time: float | None = _setting(
        None, "The time between rows, for plots and export; by default from a time index.", flag="X", scope=_ANY_MODEL
    )
    chains: int = _setting(4, "Chains on each rung of the ladder.", flag="N", scope=_SAMPLED)
    draws: int = _setting(
        1000,
        "Draws in each chain. The prior and the other rungs get half as many, but not under 500 unless you ask "
        "for fewer.",
        flag="N",
        scope=_SAMPLED,
    )
    warmup: int = _setting(150, "Warm-up steps of each chain.", flag="N", scope=_SAMPLED)
    target_accept_prob: float | None = _setting(
        None,
        "What NUTS tunes its step size for. By default it is raised while transitions diverge.",
        flag="P",
        scope=_SAMPLED,
    )
    seed: int = _setting(0, "The same seed gives the same certificate.", flag="N", scope=_ANY_MODEL)


@dataclass(frozen=True, kw_only=True)
class Settings(SavedSettings, _HeadlineSettings):
    """All the keywords. Those declared here are code, or change no result, and so are not saved."""

    prior: Callable[..., Any] | None = _setting(
        None, "A NumPyro function from a dict of shapes to a dict of parameters, in place of the base prior."
    )
    progress: bool | None = _setting(
        None, "Whether to show progress on stderr; by default only on a terminal or in a notebook.", scope=_ANY_MODEL
    )
    executor: Executor | None = _setting(
        None, 'A `concurrent.futures.Executor` on which order="auto" fits its candidates.'
    )
    as_given: Mapping[str, Any] = field(default_factory=dict, repr=False)  # no setting: the keywords before any choice

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        """A generator or limits must have been loaded."""
        values.check_keys(keywords, SETTINGS)
        return cls(**keywords, as_given=dict(keywords)).checked()

    def checked(self) -> "Settings":
        """As far as they can be without the data."""
        checked = replace(self, **self._checked_values())
        checked._refuse_conflicts()
        return checked

    def saved(self) -> SavedSettings:
        return SavedSettings(**{each.name: getattr(self, each.name) for each in fields(SavedSettings)})

    @property
    def noise_weights(self) -> bool:
        return isinstance(self.weights, str)

    @property
    def is_bayesian(self) -> bool:
        """Whether the best model is wanted. If not, the setting is the theory's, where the least bound is."""
        is_minimised = self.method == "optimal" or self.objective == "bound"
        has_fixed_prior = not (self.prior_fraction and self.prior_inverse_temperature)
        is_stated = bool(self.generator or self.limits)
        return self.bound in ("auto", MODEL_FREE) and not (is_minimised or has_fixed_prior or is_stated)

    @property
    def wants_bayes_temperature(self) -> bool:
        is_implied = self.inverse_temperature == "auto" and (self.is_bayesian or self.log_likelihood)
        return is_implied or self.inverse_temperature == "bayes"

    @property
    def may_learn_offsets(self) -> bool:
        """Whether our families may get an intercept unasked. A model of differences has its drift instead."""
        is_left_to_us = self.offsets == "auto" and self.standardize and self.prior is None and self.intercept is None
        return self.is_bayesian and is_left_to_us and not self.difference

    def _checked_values(self) -> Keywords:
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
        checked |= {
            name: values.flag(name, own)
            for name in ("exact_gains", "intercept")
            if (own := getattr(self, name)) is not None
        }
        if self.confidence_share != 1:
            checked["confidence_share"] = values.share("confidence_share", self.confidence_share, 0.5)
        if self.order != "auto":
            highest = HIGHEST_ORDERS[self.family or DEFAULT_FAMILY]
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
        if isinstance(self.inputs_before, Mapping):
            checked["inputs_before"] = {
                str(name): values.finite(f"In inputs_before, {name!r}", value)
                for name, value in self.inputs_before.items()
            }
        elif self.inputs_before is not None:
            checked["inputs_before"] = values.finite("inputs_before, unless it is {name: value},", self.inputs_before)
        if self.delay is not None:
            delays = [values.whole("delay", lag, 0, LONGEST_DELAY) for lag in np.ravel(self.delay).tolist()]
            checked["delay"] = tuple(delays) if np.ndim(self.delay) else delays[0]
        if self.horizons is not None:
            checked["horizons"] = values.wholes("Each of horizons", self.horizons, 1, LONGEST_HORIZON) or None
        if self.seasons is not None:
            checked["seasons"] = values.wholes("Each of seasons", self.seasons, 2, values.MOST_ROWS) or None
        if self.target_accept_prob is not None:
            checked["target_accept_prob"] = values.share("target_accept_prob", self.target_accept_prob, 0.95)
        if self.scores is not None:
            listed = self.scores.split(",") if isinstance(self.scores, str) else np.ravel(self.scores).tolist()
            checked["scores"] = tuple(dict.fromkeys(str(each).strip().lower() for each in listed)) or None
        if self.against is not None:
            checked["against"] = _named_baselines(self.against) or None
        for name, allowed in _SCALE_RANGES.items():
            checked[name] = values.within(name, values.positive(name, getattr(self, name), ("auto",)), *allowed)
        checked["real"] = _numbers("real", self.real)
        if isinstance(self.missing, Mapping):
            checked["missing"] = {str(name): list(_numbers("missing", own)) for name, own in self.missing.items()}
        else:
            checked["missing"] = _numbers("missing", self.missing)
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
        if self.intercept and (self.prior or self.generator or self.limits or self.objective == "bound"):
            raise InputError(
                "intercept=True does not go with a generator, limits, a prior of your own or objective='bound'. "
                "Leave it out."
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


def _applying_to(scope: int) -> tuple[str, ...]:
    return tuple(each.name for each in fields(Settings) if each.metadata and each.metadata["scope"] <= scope)


MODEL_SETTINGS, SAMPLER_SETTINGS, SETTINGS = map(_applying_to, (_ANY_MODEL, _SAMPLED, _OUR_FAMILIES))
_OF_LINEAR_MODELS = ("bound", "generator", "limits", "gaussian", "offsets", "delay", "standardize")
FORECAST_SETTINGS = tuple(name for name in MODEL_SETTINGS if name not in _OF_LINEAR_MODELS)


def _numbers(name: str, given: UserData) -> tuple[float, ...]:
    return tuple(np.ravel(values.numeric(name, given, "a number or a list")).tolist())


def _named_baselines(against: UserData) -> Keywords:
    if not isinstance(against, Mapping) or not all(isinstance(name, str) and name for name in against):
        raise InputError(
            f"against must give each baseline a name, as in {{'yesterday': 48, 'old': model}}, but is {against!r}."
        )
    if taken := {"last", "mean"} & set(against):
        raise InputError(f"In against, the name {taken.pop()!r} belongs to a baseline of our own. Choose another.")
    return dict(against)


def plain(value: Any) -> Any:
    """A setting's value as JSON holds it."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()
