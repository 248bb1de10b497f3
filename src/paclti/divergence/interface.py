"""`renyi_divergence`: the entrance for traces, ours or anyone's."""

import warnings
from collections.abc import Mapping
from typing import Any

from paclti.divergence.estimate import Divergence, gibbs_divergence
from paclti.divergence.tilt import Tilt
from paclti.divergence.traces import arrays_in, groups_of, ladder_tilts, loss_of, metadata_of
from paclti.errors import InputError
from paclti.options import values


def renyi_divergence(traces: Any, inverse_temperature: float | None = None) -> Divergence:
    """Estimate ln D̄₂ and KL between a posterior and its prior.

    Args:
        traces: a trace from `paclti.sample`, or a dict {λ: trace} of anyone's ArviZ traces of
            π·exp(−λ·loss), each with the untempered `loss` in its posterior group. The rungs must
            run from 0 to twice `inverse_temperature`, and neighbours must overlap.
        inverse_temperature: the λ of interest. For our own trace it is the trace's by default.

    Raises:
        InputError: if there is no rung at 0, or none at 2λ or above.

    Where the draws cannot support a number it is inf; `problems` then says what to add, and a
    `RuntimeWarning` repeats that.
    """
    if inverse_temperature is not None:
        inverse_temperature = values.positive("inverse_temperature", inverse_temperature, zero=True)
    if metadata := metadata_of(traces):
        divergence = own_divergence(traces, metadata, inverse_temperature)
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


def own_divergence(trace: Any, metadata: dict[str, Any], inverse_temperature: float | None = None) -> Divergence:
    """From the ladder, unless the trace holds another posterior, whose divergence is stored with it."""
    stored = metadata["divergence"]
    if inverse_temperature is None and stored:
        return Divergence(**stored | {name: tuple(stored[name]) for name in ("overlap", "problems")})
    if not (ladder := arrays_in(trace, "ladder")):
        raise InputError(
            "The trace has lost its `ladder` group, which holds the rungs at 0 and 2λ. Give the whole trace."
        )
    own = metadata["summary"]["inverse_temperature"]
    return gibbs_divergence(ladder_tilts(ladder), own if inverse_temperature is None else inverse_temperature)
