"""`renyi_divergence`: the entrance for traces, ours or anyone's."""

import warnings
from collections.abc import Mapping

from paclti import values
from paclti.divergence.estimate import Divergence, gibbs_divergence
from paclti.divergence.tilt import Tilt
from paclti.divergence.traces import groups_of, loss_of
from paclti.errors import InputError
from paclti.kinds import ArviZTrace
from paclti.results.migration import read_trace
from paclti.results.trace import is_ours


def renyi_divergence(traces: ArviZTrace, inverse_temperature: float | None = None) -> Divergence:
    """Estimate ln D̄₂ and KL between a posterior and its prior.

    Where the draws cannot support a number it is inf; `problems` then says what to add, and a
    `RuntimeWarning` repeats that.

    Parameters
    ----------
    traces
        A trace from `paclti.sample`, or a dict {λ: trace} of anyone's ArviZ traces of π·exp(−λ·loss), each with the
        untempered `loss` in its posterior group. The rungs must run from 0 to twice `inverse_temperature`, and
        neighbours must overlap.
    inverse_temperature
        The λ of interest. For our own trace it is the trace's by default.

    Returns
    -------
    Divergence
        D̄₂² = Z(2λ) / Z(λ)² and KL = −λ E_ρ L̂ − ln Z(λ), where Z(λ) = E_π exp(−λ L̂).

    Raises
    ------
    InputError
        If there is no rung at 0, or none at 2λ or above.

    Examples
    --------
    >>> log_d2 = paclti.renyi_divergence(cert.trace).log_d2
    """
    if inverse_temperature is not None:
        inverse_temperature = values.positive("inverse_temperature", inverse_temperature, zero=True)
    if is_ours(traces):
        divergence = read_trace(groups_of(traces)).divergence(inverse_temperature)
    elif groups_of(traces) or not isinstance(traces, Mapping) or not traces:
        raise InputError(
            "One trace cannot give D̄₂: the estimate would be a harmonic mean, which errs low. Give a dict "
            "{λ: trace} with rungs at 0, λ and 2λ, and inverse_temperature=λ."
        )
    elif inverse_temperature is None:
        raise InputError("inverse_temperature is missing. Say at which λ of the ladder D̄₂ is wanted.")
    else:
        rungs = {values.positive("Each key of the ladder", key, zero=True): trace for key, trace in traces.items()}
        tilts = {temperature: Tilt.of_loss(loss_of(trace, temperature)) for temperature, trace in rungs.items()}
        divergence = gibbs_divergence(tilts, inverse_temperature)
    if divergence.problems:
        warnings.warn(f"The divergence is unreliable. {' '.join(divergence.problems)}", RuntimeWarning, stacklevel=2)
    return divergence
