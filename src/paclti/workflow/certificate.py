"""The certificate: a posterior over predictors, and what is guaranteed of it."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from paclti.bounds.ingredients import Bound
from paclti.divergence.chains import error_of_mean
from paclti.divergence.traces import PlainTrace, arrays_in, as_trace, groups_of, metadata_of
from paclti.errors import InputError, Notice
from paclti.options import values
from paclti.output import FilePath
from paclti.systems.lti import StateSpace, delayed, mean_response, realisation
from paclti.systems.predictor import predictor_response
from paclti.views import text, wording
from paclti.views.diagnosis import Diagnosis, diagnose
from paclti.views.draws import delays_in, predictors_in
from paclti.workflow import storage
from paclti.workflow.model import Model
from paclti.workflow.prediction import Forecaster, Prediction
from paclti.workflow.single import STORED_KINDS, loss_bound
from paclti.workflow.summary import terms_at

if TYPE_CHECKING:
    from paclti.views.plots import Plots


@dataclass(frozen=True, repr=False)
class Validation:
    """The averaged predictor's one-step error on new data, beside the certificate's bound."""

    loss: float
    standard_error: float
    rows: int
    bound: float

    @property
    def within_bound(self) -> bool:
        return self.loss <= self.bound

    def __repr__(self) -> str:
        judgement = "within"
        if not self.within_bound:
            judgement = (
                "clearly above" if self.loss - self.bound > 2 * self.standard_error else "above, perhaps by chance,"
            )
        return text.wrapped(
            f"On {self.rows:,} new rows the one-step error is {wording.number(self.loss)} +- "
            f"{wording.number(self.standard_error, 2)}, which is {judgement} the bound of "
            f"{wording.upward(self.bound)} on its long-run value."
        )


def _stored_bound(stored: dict[str, Any]) -> Bound:
    r_n, value, mcse = (math.inf if stored[key] is None else stored[key] for key in ("r_n", "value", "mcse"))
    return Bound(r_n, value, mcse, stored["vacuous"])


class Certificate:
    """What `certify`, `bound` and `load` return. Print it for the report.

    Attributes:
        bounds: a `Bound` for each of "renyi", "weighted" and "kl".
        bound: the name of the bound that the verdict quotes.
        verdict: one sentence that says what is guaranteed, and on what evidence.
        reliable: False if the verdict says that the bound should not be relied on.
        warnings: a `Notice` for each thing that was seen.
        empirical_loss, confidence, evidence, inverse_temperature: as in `to_dict`.
    """

    def __init__(self, trace: Any, summary: dict[str, Any]) -> None:
        self._trace, self._summary = trace, summary
        self.bounds = {name: _stored_bound(bound) for name, bound in summary["bounds"].items()}
        self.bound: str = summary["bound"]
        self.verdict: str = summary["verdict"]
        self.reliable: bool = summary["reliable"]
        self.warnings = [Notice(**warning) for warning in summary["warnings"]]
        self.empirical_loss: float = summary["empirical_loss"]
        self.confidence: float = summary["confidence"]
        self.evidence: str = summary["evidence"]
        self.inverse_temperature: float = summary["inverse_temperature"]

    @property
    def trace(self) -> Any:
        """The ArviZ trace."""
        if isinstance(self._trace, PlainTrace):
            self._trace = as_trace(self._trace)
        return self._trace

    @trace.setter
    def trace(self, trace: Any) -> None:
        self._trace = trace

    def __repr__(self) -> str:
        return text.report(self._summary)

    def _repr_html_(self) -> str:
        from paclti.views import html

        return html.certificate(self._summary)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Whatever is infinite or absent is None."""
        return copy.deepcopy(self._summary)

    def to_html(self) -> str:
        """One self-contained page, with the verdict first and the plots embedded."""
        from paclti.views import html

        return html.page(self._summary, self.plot, self.diagnose())

    def save(self, path: FilePath) -> None:
        """Write a NetCDF file for `paclti.load` or ArviZ. An existing file is replaced only by a whole one."""
        storage.write(path, self._trace, self._summary)

    def diagnose(self) -> Diagnosis:
        """The health of every rung, and for each failure what to change."""
        return diagnose(self._summary, groups_of(self._trace), self._metadata)

    @property
    def plot(self) -> "Plots":
        """The plots, such as `cert.plot.bode()`."""
        from paclti.views.plots import Plots

        return Plots(self._summary, groups_of(self._trace), self._metadata)

    def predict(self, y: Any, x: Any = None, *, steps: int = 1) -> Any:
        """The averaged predictor's predictions, from the outputs up to `steps` rows earlier.

        The result is shaped and labelled like `y`. The predictor starts at rest, and again after
        each gap, whose rows get NaN. Only the error of `steps=1` is certified.
        """
        return self._averaged.predict(y, x, steps)

    def predict_interval(self, y: Any, x: Any = None, *, steps: int = 1, level: float = 0.9) -> Prediction:
        """`predict`, with a posterior predictive interval of probability `level`. The interval is not certified."""
        return self._averaged.interval(y, x, steps, level)

    def forecast(
        self, y: Any, x: Any = None, x_future: Any = None, *, steps: int | None = None, level: float = 0.9
    ) -> Prediction:
        """Continue the record (y, x) for each row of `x_future` or, with no inputs, for `steps` rows. Not certified."""
        return self._averaged.forecast(y, x, x_future, steps, level)

    def simulate(self, x: Any, *, level: float = 0.9) -> Prediction:
        """The outputs for inputs `x` alone, starting from the offsets. Not certified."""
        return self._averaged.simulate(x, level)

    def validate(self, y: Any, x: Any = None, *, washout: int | str = "auto") -> Validation:
        """The error on new data, after `washout` rows of each segment, beside the bound."""
        errors = self._averaged.errors(y, x, washout if washout == "auto" else values.whole("washout", washout, 0))
        if len(errors) < 2:
            raise InputError(f"Only {len(errors)} row(s) follow the washout. Give more rows, or a shorter washout.")
        weights = values.weight_matrix(self._summary["settings"]["weights"], errors.shape[1])
        squared = np.sum((errors @ weights.T) ** 2, axis=1)
        return Validation(
            float(squared.mean()), error_of_mean(squared[None]), len(squared), self.bounds[self.bound].value
        )

    def model(self, kind: str = "map") -> Model:
        """One predictor, with its own bounds.

        Args:
            kind: "draw" is one random draw, made once and stored. "map" is the most likely model
                and "mean" the mean of the parameters, both in the coordinates (u, standardised
                gains). "average" predicts the mean of all draws' predictions; its matrices are a
                long shift register.
        """
        values.choice("kind", kind, (*STORED_KINDS, "average"))
        models, forecaster = self._metadata["models"], self._averaged
        if kind == "average":
            draws = forecaster.draws

            def realise() -> StateSpace:
                return realisation(mean_response(draws))
        else:
            system = predictors_in(arrays_in(self._trace, "models"), self._summary).take(STORED_KINDS.index(kind))
            forecaster = replace(forecaster, head=predictor_response(system, forecaster.delays).head)

            def realise() -> StateSpace:
                return system

        terms = terms_at(self._metadata, self.confidence)
        bound = loss_bound(kind, models[kind], self.bounds[self.bound].value, self.bound, terms)
        known = models["identifiability"]
        distance = math.sqrt(max(bound - known["floor"], 0) / known["least_spectrum"]) if known else math.inf
        return Model(kind, realise, forecaster, self._summary, (models[kind]["empirical_loss"], bound, distance))

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return metadata_of(self._trace) or {}

    @cached_property
    def _averaged(self) -> Forecaster:
        summary = self._summary
        draws, delays = predictors_in(arrays_in(self._trace, "posterior"), summary), delays_in(summary)
        return Forecaster(
            head=delayed(mean_response(draws), delays),
            offsets=np.array(summary["offsets"]["inputs"] + summary["offsets"]["outputs"]),
            inputs=tuple(summary["inputs"]),
            outputs=tuple(summary["outputs"]),
            delays=delays,
            draws=draws,
            error_covariance=np.array(self._metadata["error_covariance"]),
            sample_time=summary["settings"]["sample_time"],
        )
