"""`cert.plot`: thin views that take and return Matplotlib axes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from paclti.certificate.assessment import ONE_STEP
from paclti.certificate.summary import Summary
from paclti.certificate.trace import Trace
from paclti.common import values
from paclti.common.errors import InputError, not_linear
from paclti.common.kinds import Axes, UserData
from paclti.linear.forecast import plant_of, settling_lags
from paclti.linear.lti import StateSpace, delayed, impulse_response, spectral_radius
from paclti.linear.stated_files import loaded
from paclti.matrices.figures import plant_figures
from paclti.matrices.stored import stored_matrices
from paclti.plant.pairs import unit_step
from paclti.service.service import Service
from paclti.views import bound_plots
from paclti.views.canvas import (
    BLACK,
    BLUE,
    GREY,
    MOST_PANELS,
    RED,
    band,
    grid,
    handed_back,
    label,
    legend_beside,
    show_dates,
    title,
)
from paclti.views.paths import fan, state_paths

_DRAWS = 300
_MOST_VALUES = 3e7


def time_unit(trace: Trace) -> str:
    """Dates give seconds. Of any other sample time only the user knows the unit."""
    clock = trace.assessment.deployment.preprocessing.clock
    sample_time = trace.assessment.description.settings.sample_time
    if not sample_time:
        return "rows"
    return "s" if clock and clock.dated and clock.step == sample_time else "time units"


class Plots:
    """Each method draws on `axes`, or on new ones, and returns them.

    `system` is the "predictor", which is what is certified, or the "plant" that it implies
    (A + K C). `group` is "posterior" or "prior". At most four channels a side are drawn.
    """

    def __init__(self, summary: Summary, trace: Trace, service: Callable[[], Service]) -> None:
        self._service = service
        self._summary = summary
        self._trace = trace
        self._groups = trace.groups
        self._inputs = list(map(label, summary.inputs))
        self._outputs = list(map(label, summary.outputs))
        self._step = summary.settings.sample_time or 1.0
        self._unit = time_unit(trace)
        self._time = f"time ({self._unit})"

    def _for_page(self) -> dict[str, Callable[[], Axes]]:
        """Every plot that this certificate has, by its title."""
        summary = self._summary
        found: dict[str, Callable[[], Axes]] = {"One-step predictions of the last scored rows": self.predictions}
        if summary.filter and summary.filter.paths:
            found["The smoothed states"] = self.states
        if "plant" in self._groups:
            found["The plant's first-order figures, simulated over the record (not certified)"] = self.plant
        if summary.horizons:
            found["The error and its bound against the horizon"] = self.horizons
        if summary.holdout and self._trace.is_linear:
            found["A free run over the held-out rows (not certified)"] = self.holdout
        always: dict[str, Callable[[], Axes]] = (
            {
                "Step response of the implied plant (not certified)": self.step,
                "Impulse response of the implied plant (not certified)": self.impulse,
                "Frequency response of the implied plant (not certified)": self.bode,
                "Poles": self.poles,
            }
            if self._trace.is_linear
            else {}
        )
        always |= {
            "Correlations left in the errors": self.residuals,
            "What each r_N is made of": self.margins,
        }
        if self._trace.assessment.curve:
            always["The bounds against the inverse temperature"] = self.bounds
        if "ladder" in self._groups:
            always["The ladder of temperatures"] = self.ladder
        if "training" in self._groups:
            always["The guide's training"] = self.training
        return found | always

    def horizons(self, axes: Axes | None = None) -> Axes:
        """The measured error and its bound against the steps ahead."""
        if not self._summary.horizons:
            raise InputError("No further horizon was certified. Certify with horizons=[5, 30], say.")
        return bound_plots.horizons(self._summary, axes)

    def plant(self, axes: Axes | None = None) -> Axes:
        """The record's longest stretch, and what the plant's first-order figures make of it: one axis an output."""
        if "plant" not in self._groups:
            raise InputError("No plant was fitted to these rows. That needs inputs, and 50 rows without a gap.")
        held = self._groups["plant"]
        panels = grid(axes, len(self._outputs[:MOST_PANELS]), size=(8.4, 2.6))
        for output, panel in enumerate(panels.flat):
            measured, simulated = (held[name].values[:, output] for name in ("measured", "simulated"))
            time = held["time"].values * self._step
            panel.plot(time, measured, color=BLACK, linewidth=0.7, label="recorded")
            panel.plot(time, simulated, color=BLUE, linewidth=1.4, label="first order")
            misfit = np.sqrt(np.mean((measured - simulated) ** 2))
            panel.set_title("no figures" if np.isnan(misfit) else f"{misfit:.3g} RMS apart", fontsize="medium")
            panel.set(xlabel=self._time, ylabel=self._outputs[output])
        legend_beside(panels[0, 0])
        return handed_back(panels)

    def holdout(self, axes: Axes | None = None) -> Axes:
        """The first held-out rows, and a free run over them with its 90% band: one axis an output."""
        if not self._summary.holdout:
            raise InputError("No rows were held out. Certify with holdout=0.3, say.")
        if not self._trace.is_linear:
            raise not_linear()
        held = self._groups["holdout"]
        panels = grid(axes, len(self._outputs[:MOST_PANELS]), size=(8.4, 2.6))
        time = held["time"].values * self._step
        for output, panel in enumerate(panels.flat):
            measured, simulated, lower, upper = (
                held[name].values[:, output] for name in ("measured", "simulated", "lower", "upper")
            )
            reach = 2 * np.ptp(measured)  # a free run may diverge
            simulated, lower, upper = np.clip([simulated, lower, upper], measured.min() - reach, measured.max() + reach)
            panel.fill_between(time, lower, upper, color=BLUE, alpha=0.25, linewidth=0, label="90% band")
            panel.plot(time, simulated, color=BLUE, linewidth=1.2, label="simulated")
            panel.plot(time, measured, color=BLACK, linewidth=0.7, label="measured")
            panel.set(xlabel=self._time, ylabel=self._outputs[output])
        legend_beside(panels[0, 0])
        return handed_back(panels)

    def bounds(self, axes: Axes | None = None) -> Axes:
        """The measured error and the bounds of the Gibbs posterior against λ."""
        if (curve := self._trace.assessment.curve) is None:
            raise InputError("These draws were not made on a ladder of ours, so there is no curve. Plot `margins`.")
        return bound_plots.against_temperature(self._summary, curve, axes)

    def margins(self, axes: Axes | None = None) -> Axes:
        """What each r_N is made of."""
        return bound_plots.margins(self._summary, self._trace.assessment.claims[ONE_STEP], axes)

    def ladder(self, axes: Axes | None = None) -> Axes:
        """Each rung's losses, and how the rungs overlap. Two axes."""
        if "ladder" not in self._groups:
            raise InputError("This certificate has no ladder, because nothing was sampled for it. Plot `margins`.")
        return bound_plots.overlap(self._groups["ladder"], axes)

    def training(self, axes: Axes | None = None) -> Axes:
        """A guide's objective at each step of its training, with a running mean."""
        if "training" not in self._groups:
            raise InputError("No guide was trained here, so there is no curve. Certify with method='full', say.")
        objective = self._groups["training"]["objective"].to_series()
        panel = grid(axes).item()
        panel.plot(objective, color=GREY, linewidth=0.5)
        panel.plot(objective.rolling(50, center=True).mean(), color=BLUE)
        low, high = objective.quantile([0.0, 0.95])
        panel.set(xlabel="step", ylabel="objective (nats)", ylim=(low - 0.1 * (high - low), high + (high - low) + 1e-9))
        return panel

    def poles(self, axes: Axes | None = None, *, group: str = "posterior") -> Axes:
        """The poles of the predictor and of the plant that it implies."""
        panel = grid(axes, size=(5.6, 3.8)).item()
        circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
        panel.plot(circle.real, circle.imag, color=GREY, linewidth=1)
        for system, colour in (("predictor", BLUE), ("plant", RED)):
            poles = np.linalg.eigvals(self._systems(system, group).A).ravel()
            panel.plot(poles.real, poles.imag, ".", color=colour, alpha=0.25, markersize=3, label=system)
        if (truth := self._truth("plant")) is not None:
            poles = np.linalg.eigvals(truth.A[0])
            panel.plot(poles.real, poles.imag, "x", color=BLACK, markersize=5, label="true plant")
        panel.set(aspect="equal", xlabel="real part", ylabel="imaginary part", xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
        for handle in legend_beside(panel, markerscale=2).get_lines():
            handle.set_alpha(1)
        return panel

    def impulse(
        self,
        axes: Axes | None = None,
        *,
        system: str = "plant",
        lags: int | None = None,
        level: float = 0.9,
        group: str = "posterior",
    ) -> Axes:
        """Impulse responses with credible bands: one axis for each output (row) and input (column)."""
        return self._in_time(axes, system, lags, level, group, lambda response: response)

    def step(
        self,
        axes: Axes | None = None,
        *,
        system: str = "plant",
        lags: int | None = None,
        level: float = 0.9,
        group: str = "posterior",
    ) -> Axes:
        """Step responses, laid out as `impulse`. The plant's have their first-order summary drawn over them."""
        panels = self._in_time(axes, system, lags, level, group, lambda response: response.cumsum(axis=1))
        if (system, group) == ("plant", "posterior") and self._inputs:
            fitted = plant_figures(self._trace, level).first_order
            for pair, panel in np.ndenumerate(
                np.array(panels, dtype=object).reshape(len(self._outputs[:MOST_PANELS]), -1)
            ):
                gain, time_constant, dead_time, _ = (each.mean[pair] for each in fitted)
                times = panel.lines[0].get_xdata()
                if np.isfinite(time_constant):
                    panel.plot(
                        times, gain * unit_step(times, dead_time, time_constant), ":", color=BLACK, label="first order"
                    )
            np.array(panels, dtype=object).flat[0].legend(frameon=False, fontsize="small")
        return panels

    def bode(
        self, axes: Axes | None = None, *, system: str = "plant", level: float = 0.9, group: str = "posterior"
    ) -> Axes:
        """Gain and phase with credible bands: two rows of axes for each output, and a column for each input."""
        sources = self._sources(system)
        draws = self._systems(system, group)
        frequencies = np.geomspace(min(np.pi / 300, 0.3 / settling_lags(draws, len(sources))), np.pi, 160)
        panels = grid(
            axes, 2 * len(self._outputs[:MOST_PANELS]), len(sources), (5.2 if len(sources) == 1 else 4.2, 1.9)
        )
        drawn = _frequency_response(draws, frequencies)
        drawn *= np.exp(-1j * frequencies[:, None, None] * self._summary.delays)
        truth = None if (known := self._truth(system)) is None else _frequency_response(known, frequencies)
        for (row, source), panel in np.ndenumerate(panels):
            output, is_phase = divmod(row, 2)
            every = (drawn if truth is None else np.concatenate([drawn, truth]))[:, :, output, source]
            if is_phase:  # measured from a central draw's phase, so that all are on one branch
                centre = np.median(every.real, axis=0) + 1j * np.median(every.imag, axis=0)
                shown = np.degrees(np.unwrap(np.angle(centre)) + np.angle(every * centre.conj()))
                panel.set(ylabel="phase (°)", xlabel=f"frequency (rad / {self._unit.removesuffix('s') or 's'})")
            else:
                shown = 20 * np.log10(np.abs(every).clip(1e-12))
                panel.set(ylabel="gain (dB)", title=title(sources[source], f"→ {self._outputs[output]}"))
            band(panel, frequencies / self._step, shown[: len(drawn)], level, None if truth is None else shown[-1])
            panel.set_xscale("log")
        panels[0, 0].legend(frameon=False, fontsize="small")
        return panels

    def predictions(
        self, axes: Axes | None = None, *, rows: int = 120, level: float = 0.9, group: str = "posterior"
    ) -> Axes:
        """The last scored rows, and their one-step predictive interval: one axis an output.

        `group` may also be "base_prior": the prior before it learned from the prior rows.
        """
        known = [name.removesuffix("_predictive") for name in self._groups if name.endswith("_predictive")]
        predicted = self._groups[f"{values.choice('group', group, known)}_predictive"]["y"][..., -rows:, :]
        panels = grid(axes, len(self._outputs[:MOST_PANELS]), size=(8.4, 2.6))
        dates = self._groups["observed_data"].coords.get("date")
        time = predicted["time"].values * self._step if dates is None else dates.values[-rows:]
        for output, panel in enumerate(panels.flat):
            band(panel, time, predicted.values[..., output].reshape(-1, len(time)), level)
            panel.plot(
                time,
                self._groups["observed_data"]["y"].values[-rows:, output],
                ".",
                color=BLACK,
                markersize=3,
                label="measured",
            )
            panel.set(xlabel=self._time if dates is None else None, ylabel=self._outputs[output])
            if dates is not None:
                show_dates(panel)
        legend_beside(panels[0, 0])
        return handed_back(panels)

    def forecast(
        self,
        y: UserData,
        x: UserData = None,
        x_future: UserData = None,
        *,
        steps: int | None = None,
        start: int | None = None,
        axes: Axes | None = None,
    ) -> Axes:
        """The history's end and the fan of `Certificate.forecast`, whose arguments these are. One axis an output."""
        return fan(self._service(), y, x, x_future, steps, start, axes)

    def states(self, axes: Axes | None = None, *, names: Sequence[str] | None = None, level: float = 0.9) -> Axes:
        """The smoothed paths of a model's latent states, with their credible band: one axis a site."""
        paths = self._summary.filter.paths if self._summary.filter else {}
        if not paths:
            raise InputError("This certificate's model has no latent state for each row, so there is none to plot.")
        chosen = [
            values.choice("Each of names", each, paths)
            for each in np.atleast_1d(list(paths) if names is None else names).tolist()
        ]
        return state_paths(self._groups["posterior"], {name: paths[name] for name in chosen}, level, axes)

    def residuals(self, axes: Axes | None = None) -> Axes:
        """Each error's correlation with its own past and with each input's, inside the 99% band of chance."""
        correlations = self._trace.assessment.correlations
        table = np.array(correlations.values)[:MOST_PANELS, :MOST_PANELS]
        panels = grid(axes, len(table), table.shape[1], size=(4.2, 2.5))
        chance = 2.576 / np.sqrt(correlations.rows)
        for (output, source), panel in np.ndenumerate(panels):
            panel.axhspan(-chance, chance, color=GREY, alpha=0.25, linewidth=0)
            panel.bar(1 + np.arange(table.shape[2]), table[output, source], color=BLUE, width=0.5)
            other = f"earlier {self._inputs[source - 1]}" if source else "its own past"
            panel.set_title(title(f"error in {self._outputs[output]}", f"with {other}"), fontsize="medium")
            panel.set(xlabel="lag (rows)", ylabel="correlation")
        return handed_back(panels)

    def _sources(self, system: str) -> list[str]:
        if values.choice("system", system, ("plant", "predictor")) == "plant":
            return (self._inputs or [f"noise in {name}" for name in self._outputs])[:MOST_PANELS]
        past = [f"past {name}" for name in self._outputs] if self._summary.settings.past_outputs else []
        return (self._inputs + past)[:MOST_PANELS]

    def _systems(self, system: str, group: str) -> StateSpace:
        draws = stored_matrices(self._trace, values.choice("group", group, ("posterior", "prior")))
        count = _DRAWS if draws.A.shape[-1] <= 30 else _DRAWS // 5
        draws = draws.take(slice(None, None, max(1, len(draws.A) // count)))
        return plant_of(draws) if system == "plant" else draws

    def _truth(self, system: str) -> StateSpace | None:
        """As a batch of one."""
        settings = self._summary.settings
        if not (true := loaded("generator", settings.generator)):
            return None
        direct = np.hstack([true.D, np.zeros((true.n_outputs,) * 2)])
        predictor = StateSpace(
            true.A - true.K @ true.C, np.hstack([true.B - true.K @ true.D, true.K]), true.C, direct
        ).take(None)
        if system == "plant":
            return plant_of(predictor)
        return predictor if settings.past_outputs and spectral_radius(predictor.A) < 1 else None

    def _in_time(
        self,
        axes: Axes | None,
        system: str,
        lags: int | None,
        level: float,
        group: str,
        shape: Callable[[np.ndarray], np.ndarray],
    ) -> Axes:
        sources = self._sources(system)
        draws = self._systems(system, group)
        delays = self._summary.delays
        if lags is None:
            lags = settling_lags(draws, len(sources)) + int(delays.max())
        draws = draws.take(slice(None, None, math.ceil(2 * lags * draws.C.size / _MOST_VALUES)))
        panels = grid(axes, len(self._outputs[:MOST_PANELS]), len(sources), (5.2 if len(sources) == 1 else 4.2, 2.8))
        with np.errstate(over="ignore", invalid="ignore"):  # an implied plant may be unstable
            drawn = np.nan_to_num(shape(delayed(impulse_response(draws, lags), delays)[:, :lags])).clip(-1e100, 1e100)
        truth = None if (known := self._truth(system)) is None else shape(impulse_response(known, lags))[0]
        for (output, source), panel in np.ndenumerate(panels):
            band(
                panel,
                self._step * np.arange(lags),
                drawn[:, :, output, source],
                level,
                None if truth is None else truth[:, output, source],
            )
            panel.set(
                xlabel=self._time,
                ylabel=self._outputs[output],
                title=title(sources[source], f"→ {self._outputs[output]}"),
            )
        panels[0, 0].legend(frameon=False, fontsize="small")
        return handed_back(panels)


def _frequency_response(systems: StateSpace, frequencies: np.ndarray) -> np.ndarray:
    """As (member, frequency, out, in)."""
    eye = np.eye(systems.A.shape[-1])
    responses = [
        systems.C @ np.linalg.solve(np.exp(1j * each) * eye - systems.A, systems.B) + systems.D for each in frequencies
    ]
    return np.stack(responses, axis=1)
