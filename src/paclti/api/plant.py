"""What `Certificate.plant` returns."""

from typing import TYPE_CHECKING

import scipy

from paclti.api.export import for_control
from paclti.certificate.summary import Summary
from paclti.common.errors import InputError
from paclti.linear.lti import StateSpace
from paclti.matrices.figures import PlantFigures
from paclti.plant.transfer import state_space
from paclti.views import html, text
from paclti.views.wording import Section

if TYPE_CHECKING:  # python-control is optional
    import control


class Plant:
    """The plant from inputs to outputs. Print it for a table. It is not certified.

    Each figure has a `mean`, and the `lower` and `upper` end of a credible interval; NaN where it is undefined.
    Gains and times are fitted to the recorded rows themselves, and the poles are those that the posterior implies.
    Times are in the unit of the sample time, or in rows if there is none.

    Attributes
    ----------
    first_order
        `gain`, `time_constant`, `dead_time` and `misfit` of a first-order model with dead time, each (outputs,
        inputs). These are the figures to tune a loop from. A misfit above 0.05 makes it a poor summary.
    pi
        `proportional_gain`, `integral_time`, `closed_loop_time` and `gain_margin` of a PI loop by the SIMC rule, each
        (outputs, inputs). The margin is the least over the intervals of `first_order`, and on the model that fits best.
    untuned
        For each (output, input) that has no such settings, the reason.
    undefined
        For each (output, input) that has no figures, the reason and the experiment that would settle it.
    gain, dead_time
        (outputs, inputs). The gain is the steady-state one.
    poles
        Of the discrete plant, the slowest first. The ends bound the real and imaginary parts separately.
    time_constants, frequencies, damping
        For each pole. Frequencies are natural ones, in radians.
    unstable_share
        Of the draws, those with a pole that does not decay.

    Examples
    --------
    >>> dead_time = cert.plant().first_order.dead_time.mean
    """

    def __init__(self, figures: PlantFigures, section: Section, summary: Summary) -> None:
        self.gain = figures.gain
        self.dead_time = figures.dead_time
        self.poles = figures.poles
        self.time_constants = figures.time_constants
        self.frequencies = figures.frequencies
        self.damping = figures.damping
        self.unstable_share = figures.unstable_share
        self.first_order = figures.first_order
        self.pi = figures.pi
        self.untuned = dict(figures.untuned)
        self.undefined = dict(figures.undefined)
        self._section = section
        self._transfers = figures.transfers
        self._summary = summary

    def to_scipy(self) -> "scipy.signal.StateSpace":
        """The model behind the printed figures, from changes of the inputs to changes of the outputs.

        Returns
        -------
        scipy.signal.StateSpace
            A discrete system at the record's sample time, with each dead time as further states.

        Examples
        --------
        >>> system = cert.plant().to_scipy()
        """
        return scipy.signal.StateSpace(*self._system(), dt=self._summary.settings.sample_time or 1.0)

    def to_control(self) -> "control.StateSpace":
        """The same as `to_scipy`, for python-control, with named signals.

        Returns
        -------
        control.StateSpace
            Its `dcgain` is the printed gain.

        Examples
        --------
        >>> gain = cert.plant().to_control().dcgain()
        """
        summary = self._summary
        return for_control(self._system(), summary.settings.sample_time, summary.inputs, summary.outputs, "plant")

    def _system(self) -> StateSpace:
        if not self._summary.inputs:
            raise InputError("The plant runs from inputs to outputs, and there are no inputs. Export cert.model().")
        for (output, source), reason in self.undefined.items():
            raise InputError(f"There is no model from {source!r} to {output!r}, because {reason}.")
        return state_space([[each for each in row if each] for row in self._transfers])

    def __repr__(self) -> str:
        return text.section(self._section)

    def _repr_html_(self) -> str:
        return html.framed(html.section(self._section, "h4"))
