"""The public functions. They check everything with NumPy alone before any heavy import."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from paclti.data.arrays import as_dataset
from paclti.errors import InputError
from paclti.options import values
from paclti.output import FilePath
from paclti.posterior.problem import Problem
from paclti.settings import BOUNDS, GUIDES, Settings
from paclti.workflow import storage
from paclti.workflow.prepare import prepare

if TYPE_CHECKING:
    from paclti.workflow.certificate import Certificate
    from paclti.workflow.comparison import Comparison

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_settings(function: Function) -> Function:
    """Show every setting in place of **settings, for `help` and for completion."""
    own = inspect.signature(function)
    named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
    shared = [each for each in inspect.signature(Settings).parameters.values() if each.name not in own.parameters]
    function.__signature__ = own.replace(parameters=named + shared)  # type: ignore[attr-defined]
    return function


def problem_of(y: Any, x: Any, settings: dict[str, Any]) -> Problem:
    checked = Settings.from_keywords(settings)
    return prepare(as_dataset(y, x), checked)


@takes_settings
def certify(y: Any, x: Any = None, **settings: Any) -> "Certificate":
    """Learn a posterior over stable one-step predictors of `y`, and bound its long-run squared error.

    Args:
        y, x: outputs and inputs, (time, channel): arrays, Series or DataFrames, or lists of them for
            several experiments. NaN marks a missing value. `x` may be left out, and `y` may be
            the result of `read_data`.
        order: the number of states, or of lags for ARX; or "auto".
        family: "state-space" or "arx". Unnamed it is state-space, and order="auto" may pick either.
        past_outputs: False gives a predictor that reads the inputs only.
        feedthrough: let the present input act on the present prediction.
        delay: by how many rows the inputs act late; one number, or one an input.
        weights: W in the loss ‖W(y − ŷ)‖²: a matrix, its diagonal, or "noise" to whiten the errors.
        confidence: the probability with which each bound holds.
        bound: "kl", "weighted" or "renyi": the one that λ minimises and the verdict quotes.
        inverse_temperature: λ in exp(−λL̂): a number, "auto" (the bound's minimiser) or "bayes".
        prior_fraction: the share of rows that teach the prior and are not scored; 0 for a fixed prior.
        prior_inverse_temperature: λ₀, with which the prior learns from those rows, or "bayes".
        prior_scale: the standard deviation of the standardised gains in the base prior, or "auto".
        prior: a NumPyro function from a dict of shapes to a dict of parameters, in place of the base prior.
        max_pole: the cap on the radius of the predictor's poles.
        washout: rows run but not scored at each segment's start; "auto" is a tenth, at most 50.
        standardize: centre and scale each channel internally.
        generator: a `Generator` or the path of its file, for `known` evidence.
        limits: a `Limits` or the path of its file, for `assumed` evidence.
        gaussian: your word that all the noise is Gaussian, the input's included.
        method: "nuts", "optimal" (the renyi bound's minimiser among all densities), or a guide:
            "diagonal", "full", "laplace" or "flow".
        objective: what a guide is trained on: "elbo", or the chosen "bound" itself.
        exact_gains: let a guide approximate only the lattice parameters, and leave the gains exact.
        sample_time: the time between rows, for plots and export; by default from a time index.
        chains, draws, warmup: `draws` and `warmup` are for each chain. The prior and the other rungs
            get half the draws, but not under 500 unless you ask for fewer.
        seed: the same seed gives the same certificate.
        progress: whether to show progress on stderr; by default only on a terminal or in a notebook.
        executor: a `concurrent.futures.Executor` on which order="auto" fits its candidates.

    Raises:
        InputError: for bad data or settings, before anything is compiled.
    """
    return bound(_plain_trace(problem_of(y, x, settings)))


@takes_settings
def sample(y: Any, x: Any = None, **settings: Any) -> Any:
    """The sampling half of `certify`: an ArviZ trace that holds all that `bound` needs."""
    plain = _plain_trace(problem_of(y, x, settings))
    from paclti.divergence.traces import as_trace

    return as_trace(plain)


def _plain_trace(problem: Problem) -> Any:
    from paclti.workflow.fitting import traces_of

    return traces_of(problem, [problem.settings.method])[problem.settings.method][0]


def bound(trace: Any, *, confidence: float | None = None, bound: str | None = None) -> "Certificate":
    """The certificate for a trace from `sample`, at its own `confidence` and `bound` or at others."""
    confidence = None if confidence is None else values.share("confidence", confidence, 0.95)
    bound = None if bound is None else values.choice("bound", bound, BOUNDS)
    from paclti.workflow.fitting import certificate_of

    return certificate_of(trace, confidence, bound)


def load(path: FilePath) -> "Certificate":
    """Read a saved certificate. Its figures are the saved ones, and no code in the file is run."""
    trace, summary = storage.read(path)
    from paclti.workflow.certificate import Certificate

    return Certificate(trace, summary)


@takes_settings
def compare(y: Any, x: Any = None, *, guides: Sequence[str] | str = GUIDES, **settings: Any) -> "Comparison":
    """Fit the same data, prior and λ by NUTS and by each of `guides`. The rest is as in `certify`."""
    named = [
        values.choice("Each guide", name, ("nuts", *GUIDES))
        for name in ([guides] if isinstance(guides, str) else guides)
    ]
    if "method" in settings or settings.get("prior") is not None:
        raise InputError("compare takes no method and no prior of your own. Name the guides with `guides`.")
    problem = problem_of(y, x, settings | {"method": "full"})
    from paclti.workflow.comparison import Comparison
    from paclti.workflow.fitting import certificate_of, traces_of

    fitted = traces_of(problem, list(dict.fromkeys(["nuts", *named])))
    certificates = {name: certificate_of(trace) for name, (trace, _) in fitted.items()}
    return Comparison(certificates, {name: seconds for name, (_, seconds) in fitted.items()})
