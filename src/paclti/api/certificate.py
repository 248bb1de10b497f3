"""The certificate: a posterior over predictors, and what is guaranteed of it."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from paclti import values
from paclti.api.model import Model
from paclti.divergence.chains import error_of_mean
from paclti.divergence.traces import as_trace, groups_of
from paclti.errors import InputError
from paclti.output import FilePath
from paclti.results import storage
from paclti.results.codec import to_json
from paclti.results.findings import STORED_KINDS
from paclti.results.prediction import Forecaster, Prediction
from paclti.results.single import model_bounds
from paclti.results.summary import Summary
from paclti.results.trace import Trace
from paclti.rounding import number, upward
from paclti.systems.lti import delayed, mean_response
from paclti.systems.predictor import predictor_response
from paclti.views import html, text
from paclti.views.diagnosis import Diagnosis, diagnose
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
            f"On {self.rows:,} new rows the one-step error is {number(self.loss)} +- "
            f"{number(self.standard_error, 2)}, which is {judgement} the bound of "
            f"{upward(self.bound)} on its long-run value."
        )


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

    def __init__(self, trace: Trace, summary: Summary, saved_json: dict[str, Any] | None = None) -> None:
        self._own, self._summary, self._json = trace, summary, saved_json or to_json(summary)
        self._handed_out: Any = None
        self.bounds = dict(summary.bounds)
        self.bound = summary.bound
        self.verdict = summary.verdict
        self.reliable = summary.reliable
        self.warnings = list(summary.warnings)
        self.empirical_loss = summary.empirical_loss
        self.confidence = summary.confidence
        self.evidence = summary.evidence
        self.inverse_temperature = summary.inverse_temperature

    @property
    def trace(self) -> Any:
        """The ArviZ trace. What you add to it is saved with it."""
        if self._handed_out is None:
            self._handed_out = as_trace({name: each.copy() for name, each in self._own.groups.items()})
        return self._handed_out

    @trace.setter
    def trace(self, trace: Any) -> None:
        self._handed_out = trace

    def __repr__(self) -> str:
        return text.report(self._summary)

    def _repr_html_(self) -> str:
        return html.certificate(self._summary)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Whatever is infinite or absent is None."""
        return copy.deepcopy(self._json)

    def to_html(self) -> str:
        """One self-contained page, with the verdict first and the plots embedded."""
        return html.page(self._summary, self.plot, self.diagnose()._repr_html_())

    def save(self, path: FilePath) -> None:
        """Write a NetCDF file for `paclti.load` or ArviZ. An existing file is replaced only by a whole one."""
        storage.write(path, self._own.groups if self._handed_out is None else groups_of(self._handed_out), self._json)

    def diagnose(self) -> Diagnosis:
        """The health of every rung, and for each failure what to change."""
        return diagnose(self._summary, self._own)

    @property
    def plot(self) -> Plots:
        """The plots, such as `cert.plot.bode()`."""
        return Plots(self._summary, self._own)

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
        squared = np.sum((errors @ self._summary.weights.T) ** 2, axis=1)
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
        forecaster, system = self._averaged, None
        if kind != "average":
            system = self._own.predictors("models").take(STORED_KINDS.index(kind))
            forecaster = replace(forecaster, head=predictor_response(system, forecaster.delays).head)
        return Model(kind, system, forecaster, self._summary, model_bounds(kind, self._own, self._summary))

    @cached_property
    def _averaged(self) -> Forecaster:
        summary, draws = self._summary, self._own.predictors("posterior")
        return Forecaster(
            head=delayed(mean_response(draws), summary.delays),
            offsets=summary.channel_offsets,
            inputs=summary.inputs,
            outputs=summary.outputs,
            delays=summary.delays,
            draws=draws,
            error_covariance=np.array(self._own.findings.error_covariance),
            sample_time=summary.settings.sample_time,
        )
