"""The certificate: a posterior over predictors, and what is guaranteed of it."""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from paclti.api.model import Model
from paclti.api.monitor import Monitor
from paclti.api.plant import Plant
from paclti.api.validation import Validation, validation
from paclti.assessment.assess import assess
from paclti.certificate.alarm import ROWS_BETWEEN_FALSE_ALARMS
from paclti.certificate.assessment import STORED_KINDS
from paclti.certificate.codec import to_json
from paclti.certificate.statements import model_bounds
from paclti.certificate.summary import Summary
from paclti.certificate.trace import Trace
from paclti.certificate.verdict import summarise
from paclti.common import values
from paclti.common.errors import not_linear
from paclti.common.kinds import ArviZTrace, Json, UserData
from paclti.common.output import FilePath
from paclti.common.progress import Progress
from paclti.common.threads import single_threaded_blas
from paclti.core.predictors import Predictors
from paclti.inference.traces import as_trace, copied, groups_of
from paclti.linear.filters import Linear, at_own_offsets
from paclti.linear.matrices import LinearMatrices
from paclti.matrices.figures import PlantFigures, plant_figures
from paclti.matrices.serving import service_of
from paclti.matrices.stored import stored_systems
from paclti.plant.fitting import PlantFit
from paclti.posteriors.fit import Fit
from paclti.service import prediction
from paclti.service.bands import BAND_LEVEL, Prediction
from paclti.service.planning import watch_plan
from paclti.service.service import Service
from paclti.service.stream import Rows
from paclti.service.watch import Watch, WatchState
from paclti.storage import files, monitors
from paclti.views import answer, html, text, wording
from paclti.views import plant as plant_views
from paclti.views.diagnosis import Diagnosis, diagnose
from paclti.views.plots import Plots, time_unit

_LEVEL = 0.9  # of the intervals in a report


class Making(NamedTuple):
    """What a certificate was made with that is code, and so is not saved."""

    draws: Predictors | None = None  # of a user's model or forecaster
    remake: Callable[..., "Certificate"] | None = None  # takes y, x and settings
    keywords: Mapping[str, object] = {}  # functions and baselines among the settings


class Certificate:
    """What `certify`, `bound` and `load` return. Print it for the report.

    With `seasons`, new data must be placed in the cycle. Their index does that, and so do rows that the record had
    too. Otherwise give `start`, the number that their first row would have in the record.

    Attributes
    ----------
    bounds
        A `Bound` for each of "renyi", "weighted", "kl" and "model-free".
    horizons
        For each further k that was asked for, a `Bound` on the k-step error, with its `empirical_loss`.
    skill
        For "last", "mean" where no outputs are read, and each name in `against`, a `Skill`: whether the posterior is
        certified to be better than that baseline. Each horizon has its own `skill`.
    scores
        For "log" and each further score that was asked for, and then for each baseline, a `ScoreGain`.
    per_output
        For each output a `Bound` on its error alone, unweighted and in its own unit.
    bound
        The name of the bound that the verdict quotes.
    verdict
        One sentence that says what is guaranteed, and on what evidence.
    reliable
        False if the verdict says that the bound should not be relied on.
    warnings
        A `Notice` for each thing that was seen.
    empirical_loss, confidence, evidence, inverse_temperature
        As in `to_dict`.

    Examples
    --------
    >>> is_useful = cert.reliable and cert.skill["last"].shown
    """

    def __init__(
        self, trace: Trace, summary: Summary, saved_json: Json | None = None, making: "Making | None" = None
    ) -> None:
        self._making = making or Making()
        self._own = trace
        self._summary = summary
        self._json = saved_json or to_json(summary)
        self._handed_out: ArviZTrace = None
        self.bounds = dict(summary.bounds)
        self.horizons = {int(steps): bound for steps, bound in (summary.horizons or {}).items()}
        self.skill = dict(summary.skill)
        self.scores = {name: dict(each) for name, each in summary.scores.items()}
        self.per_output = dict(summary.per_output)
        self.bound = summary.bound
        self.verdict = summary.verdict
        self.reliable = summary.reliable
        self.warnings = list(summary.warnings)
        self.empirical_loss = summary.empirical_loss
        self.confidence = summary.confidence
        self.evidence = summary.evidence
        self.inverse_temperature = summary.inverse_temperature

    @classmethod
    def _of(cls, fit: Fit, making: Making | None = None, plant: PlantFit | None = None) -> "Certificate":
        with (
            single_threaded_blas(),
            Progress(fit.problem.settings.progress).stage("Computing the bounds and checking their assumptions"),
        ):
            predictors = fit.draws.predictors
            trace = assess(fit, LinearMatrices() if predictors.linear else None, plant)
        # Linear systems are in the trace. Any other predictors are code, which only this object holds.
        making = making or Making()
        draws = making.draws or (None if isinstance(predictors, Linear) else predictors)
        return cls(trace, summarise(trace), making=making._replace(draws=draws))

    @property
    def trace(self) -> ArviZTrace:
        """The ArviZ trace. What you add to it is saved with it, but `save` refuses it if its draws were edited."""
        if self._handed_out is None:
            self._handed_out = as_trace(copied(self._own.groups))
        return self._handed_out

    @trace.setter
    def trace(self, trace: ArviZTrace) -> None:
        self._handed_out = trace

    @property
    def brief_trace(self) -> ArviZTrace:
        """The loss and the five largest terms of the impulse response: few enough for any of ArviZ's plots."""
        return as_trace(self._own.brief())

    def __repr__(self) -> str:
        return text.short_report(self._summary, self._answer)

    def details(self) -> str:
        """The long text report.

        Returns
        -------
        str
            Every bound, the baselines, the plant, and how the certificate was made.

        Examples
        --------
        >>> report = cert.details()
        """
        return text.report(self._summary, self._sections)

    def _repr_html_(self) -> str:
        return html.certificate(self._summary, self._answer, self._sections)

    def to_dict(self) -> Json:
        """What `--json` prints. Whatever is infinite or absent is None.

        Returns
        -------
        dict
            A new dict of plain values.

        Examples
        --------
        >>> order = cert.to_dict()["order"]
        """
        return copy.deepcopy(self._json)

    def to_html(self) -> str:
        """One self-contained page, to sign and file: the answer first, then its data and the details.

        Returns
        -------
        str
            The page's text.

        Examples
        --------
        >>> page = cert.to_html()
        """
        diagnosis = self.diagnose()._repr_html_() if "ladder" in self._own.groups else None
        clock = self._own.assessment.deployment.preprocessing.clock
        provenance = wording.provenance(self._summary, self._own.assessment.fingerprint, bool(clock and clock.dated))
        return html.page(self._summary, self._answer, self._sections, provenance, self.plot._for_page(), diagnosis)

    def save(self, path: FilePath) -> None:
        """Write a NetCDF file for `paclti.load` or ArviZ. An existing file is replaced only by a whole one.

        Parameters
        ----------
        path
            Where to write.

        Examples
        --------
        >>> cert.save("run.nc")
        """
        groups = self._own.groups if self._handed_out is None else groups_of(self._handed_out)
        files.write(path, groups, self._json)

    def diagnose(self) -> Diagnosis:
        """The health of every rung, and for each failure what to change.

        Returns
        -------
        Diagnosis
            R-hat, effective draws and divergences for each rung, and `advice`. Print it for a table.

        Examples
        --------
        >>> advice = cert.diagnose().advice
        """
        return diagnose(self._summary, self._own)

    @property
    def plot(self) -> Plots:
        """The plots, such as `cert.plot.bode()`."""
        return Plots(self._summary, self._own, lambda: self._service)

    def plant(self, level: float = 0.9) -> Plant:
        """Gains, dead times, poles, time constants, frequencies and damping, with credible intervals at `level`.

        Parameters
        ----------
        level
            The probability of the interval.

        Returns
        -------
        Plant
            The figures, none of which is certified. Print it for a table.

        Examples
        --------
        >>> gain = cert.plant().first_order.gain.mean
        """
        figures = self._plant if level == _LEVEL else plant_figures(self._own, values.share("level", level, _LEVEL))
        return Plant(figures, plant_views.section(figures, self._summary, level, time_unit(self._own)), self._summary)

    def predict(self, y: UserData, x: UserData = None, *, steps: int = 1, start: int | None = None) -> UserData:
        """The averaged predictor's predictions, from the outputs up to `steps` rows earlier.

        The predictor starts at rest, and again after each gap, whose rows get NaN.
        The error is certified for `steps=1` and for each of `horizons`, where the prediction is the
        mean of the draws' own. For other steps the averaged predictor is fed its own outputs.

        Parameters
        ----------
        y, x
            New data, matched to the certificate's channels by name.
        steps
            How many rows earlier the last output is known.
        start
            With seasons and no index, the number that the first row would have in the record.

        Returns
        -------
        array, Series or DataFrame
            ŷ, shaped and labelled like `y`.

        Examples
        --------
        >>> predicted = cert.predict(y, x, steps=5)
        """
        return prediction.predict(self._service, y, x, steps, start)

    def predict_interval(
        self, y: UserData, x: UserData = None, *, steps: int = 1, level: float = 0.9, start: int | None = None
    ) -> Prediction:
        """`predict`, with a band that tracks its misses, and so covers a share `level` of the rows over time.

        Parameters
        ----------
        y, x
            New data, matched to the certificate's channels by name.
        steps
            How many rows earlier the last output is known.
        level
            The probability of the interval.
        start
            With seasons and no index, the number that the first row would have in the record.

        Returns
        -------
        Prediction
            `mean`, `lower` and `upper`, like `y`. The band is wider just after a start or a gap.

        Examples
        --------
        >>> mean, lower, upper = cert.predict_interval(y, x)
        """
        return prediction.predict_interval(self._service, y, x, steps, level, start)

    def forecast(
        self,
        y: UserData,
        x: UserData = None,
        x_future: UserData = None,
        *,
        steps: int | None = None,
        level: float = 0.9,
        start: int | None = None,
    ) -> Prediction:
        """Continue the record (y, x) for each row of `x_future` or, with no inputs, for `steps` rows.

        It is what a monitor gives that has run over the record. Gaps are bridged, and too short a record is refused.
        The band is the model's own, scaled by how it has covered the record. No theorem covers one forecast.

        Parameters
        ----------
        y, x
            New data, matched to the certificate's channels by name.
        x_future
            The inputs of the rows to come.
        steps
            How many rows to forecast, where there are no inputs.
        level
            The probability of the interval.
        start
            With seasons and no index, the number that the first row would have in the record.

        Returns
        -------
        Prediction
            `mean`, `lower` and `upper`, with a row for each step ahead.

        Examples
        --------
        >>> mean, lower, upper = cert.forecast(y[:900], x[:900], x[900:])
        """
        return prediction.forecast(self._service, y, x, x_future, steps, level, start)

    def sample_paths(
        self,
        y: UserData,
        x: UserData = None,
        x_future: UserData = None,
        *,
        steps: int | None = None,
        paths: int = 1000,
        seed: int = 0,
        start: int | None = None,
    ) -> np.ndarray:
        """Ways in which the record (y, x) may go on, drawn from the posterior and the model's own noise.

        Use them for what a band cannot tell, such as the chance that next week's total passes a limit.

        Parameters
        ----------
        y, x, x_future, steps, start
            As in `forecast`.
        paths
            How many to draw.
        seed
            The same seed gives the same paths.

        Returns
        -------
        numpy.ndarray
            Of shape (path, step, output).

        Examples
        --------
        >>> totals = cert.sample_paths(y[:900], x[:900], x[900:924]).sum(axis=1)
        """
        return prediction.sample_paths(self._service, y, x, x_future, steps, paths, seed, start)

    def simulate(
        self, x: UserData, *, level: float = 0.9, initial: UserData = "offsets", start: int | None = None
    ) -> Prediction:
        """The outputs for inputs `x` alone. A free run sees no outcomes, so its band has no promise of coverage.

        Parameters
        ----------
        x
            The inputs.
        level
            The probability of the interval.
        initial
            Where the plant starts: at its "offsets", "steady" at the first row of `x`, or where a pair (y, x) of
            measured rows leaves it.
        start
            With seasons and no index, the number that the first row would have in the record.

        Returns
        -------
        Prediction
            `mean`, `lower` and `upper`, with a row for each row of `x`.

        Examples
        --------
        >>> simulated = cert.simulate(x).mean
        """
        return prediction.simulate(self._service, x, level, initial, start)

    def validate(
        self,
        y: UserData,
        x: UserData = None,
        *,
        steps: int = 1,
        against: UserData = None,
        washout: int | str = "auto",
        start: int | None = None,
    ) -> Validation:
        """The error on new data beside the bound, and what the monitor finds there.

        Parameters
        ----------
        y, x
            The new data, as in `certify`.
        steps
            1, or a certified horizon.
        against
            Another model, such as the one in service: a `Certificate`, or any baseline that `certify` takes. Neither
            model may have seen these data. A dict of several, by name, gives a dict of `skill`.
        washout
            The rows of each segment that are run but not scored; by default, as in the fit.
        start
            With seasons and no index, the number that the first row would have in the record.

        Returns
        -------
        Validation
            The mean squared error with its standard error, the bound, the row of any alarm, and any `skill`.

        Examples
        --------
        >>> later = cert.validate(*paclti.running_example().simulate(1000, seed=1), against=1)
        """
        washout = washout if washout == "auto" else values.whole("washout", washout, 0)
        steps = values.whole("steps", steps, 1)
        experiments = self._service.matcher.experiments(y, x, start)
        return validation(self._service, self._summary, experiments, steps, washout, against)

    def monitor(
        self,
        *,
        steps: int | None = None,
        patience: float = ROWS_BETWEEN_FALSE_ALARMS,
        start: int | None = None,
        level: float = BAND_LEVEL,
        state: FilePath | None = None,
    ) -> Monitor:
        """A streaming predictor that raises an alarm when its errors outgrow the bound.

        Parameters
        ----------
        steps
            The one horizon to watch. By default they are one step and every certified horizon: a changed gain hardly
            shows one step ahead, and plainly at a long horizon.
        patience
            A false alarm comes at most once in so many rows on average.
        start
            With seasons, the number that the first row would have in the record. By default a row of a frame is
            placed by its time.
        level
            Of its bands.
        state
            A file that `Monitor.save` wrote, or a pickled monitor, to go on from. It holds the other arguments.

        Returns
        -------
        Monitor
            It starts at rest, and can be saved or pickled.

        Examples
        --------
        >>> watch = cert.monitor()
        """
        level = values.share("level", level, BAND_LEVEL)
        if state is not None:
            return Monitor(
                monitors.resumed(state, self._service, self._own.digest, functools.partial(self._watch, level))
            )
        watch = self._watch(level, None if steps is None else values.whole("steps", steps, 1), patience)
        if start is not None:
            watch.state.next_step = values.start_step(start)
            watch.state.goes_by_times = False
        return Monitor(watch)

    def _watch(self, level: float, steps: int | None, patience: float) -> Watch:
        plan = watch_plan(self._service, self._own.digest, self._summary, steps, patience, level)
        held = self._own.groups.get("last_rows")
        has_rows = held is not None and held.sizes["step"] > 0
        lead_in = (
            Rows(held["rows"].values, held["step"].values, np.arange(held.sizes["step"]))
            if held is not None and has_rows
            else None
        )
        return Watch(plan, self._service.mixtures(each.steps for each in plan.watched), WatchState.fresh(plan, lead_in))

    def refit(self, y: UserData, x: UserData = None, **changes: Any) -> "Certificate":
        """A certificate with the same settings, from newer data.

        Parameters
        ----------
        y, x
            The data, which may begin with rows of this certificate's record.
        changes
            Any settings that are to differ.

        Returns
        -------
        Certificate
            Its `skill["previous"]` says whether it is shown to beat this one, on rows that this one never saw.

        Examples
        --------
        >>> newer = cert.refit(*paclti.running_example().simulate(1000, seed=1), family="arx")
        >>> is_better = newer.skill["previous"].shown
        """
        from paclti.api.entrance import refit  # here, because that module makes certificates

        return refit(self, y, x, changes)

    def model(self, kind: str = "map") -> Model:
        """One predictor, with its own bounds.

        Parameters
        ----------
        kind
            "draw" is one random draw, made once and stored. "map" is the most likely model and "mean" the mean of the
            parameters, both in the coordinates (u, standardised gains). "average" predicts the mean of all draws'
            predictions; its matrices are a long shift register.

        Returns
        -------
        Model
            Its matrices, and `loss_bound`, which bounds its own long-run error.

        Examples
        --------
        >>> model = cert.model("map")
        """
        values.choice("kind", kind, (*STORED_KINDS, "average"))
        if not self._service.systems:
            raise not_linear()
        system = None
        if kind == "average":
            average = self._service.systems.average
        else:
            one = stored_systems(self._own, "models").select(np.s_[:, (index := STORED_KINDS.index(kind)) : index + 1])
            system = one.flat.take(0)
            average = one.average
        if not self._summary.custom_prior:  # so that it starts just as its exported matrices do
            average = at_own_offsets(average)
        # A model shows no spread, so it need not carry the draws around.
        service = replace(self._service, draws=average, systems=average, horizons=())
        return Model(kind, system, service, self._summary, model_bounds(kind, self._own, self._summary))

    @cached_property
    def _service(self) -> Service:
        return service_of(self._own, self._making.draws)

    @cached_property
    def _plant(self) -> PlantFigures:
        return plant_figures(self._own, _LEVEL)

    @cached_property
    def _answer(self) -> list[answer.Item]:
        lines = (
            plant_views.in_brief(self._plant, self._summary, time_unit(self._own))
            if self._summary.inputs and self._own.is_linear
            else []
        )
        return answer.answer(self._summary, lines)

    @cached_property
    def _sections(self) -> list[wording.Section]:
        return [*wording.further_sections(self._summary), *([self.plant()._section] if self._own.is_linear else [])]
