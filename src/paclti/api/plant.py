"""What `Certificate.plant` returns."""

from paclti.matrices.figures import PlantFigures
from paclti.views import html, text
from paclti.views.wording import Section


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
        (outputs, inputs). The margin is the least over the intervals of `first_order`.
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

    def __init__(self, figures: PlantFigures, section: Section) -> None:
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

    def __repr__(self) -> str:
        return text.section(self._section)

    def _repr_html_(self) -> str:
        return html.framed(html.section(self._section, "h4"))
