"""From a predictor of the outputs' differences to one of the outputs. Both make the same error."""

import numpy as np

from paclti.systems.lti import Response, StateSpace, register_response, shift_register
from paclti.systems.predictor import complement


def folded(predictors: StateSpace, difference: int) -> StateSpace:
    """Each difference adds a state for every output, which holds its last value."""
    if difference and (head := register_response(predictors)) is not None:
        inputs = head.shape[-1] - head.shape[-2]
        return shift_register(complement(on_undifferenced(Response.exact(complement(head)), inputs, difference).head))
    for _ in range(difference):
        predictors = _folded_once(predictors)
    return predictors


def _folded_once(predictors: StateSpace) -> StateSpace:
    A, gains, C, D = predictors
    A = np.broadcast_to(A, (*gains.shape[:-1], A.shape[-1]))
    *batch, outputs, channels = D.shape
    keeps_outputs = np.broadcast_to(np.eye(outputs, channels, channels - outputs), D.shape)
    moves = np.concatenate([A, -gains[..., -outputs:]], axis=-1)
    return StateSpace(
        np.concatenate([moves, np.zeros((*batch, outputs, moves.shape[-1]))], axis=-2),
        np.concatenate([gains, keeps_outputs], axis=-2),
        np.concatenate([C, keeps_outputs[..., -outputs:]], axis=-1),
        D,
    )


def on_undifferenced(response: Response, inputs: int, difference: int) -> Response:
    """From a filter on the inputs and the outputs' differences, the same filter on the inputs and the outputs."""
    head, tail, moment = response
    is_output = np.arange(head.shape[-1]) >= inputs
    for _ in range(difference):
        nothing = np.zeros_like(head[..., :1, :, :])
        head = np.concatenate([head, nothing], axis=-3) - is_output * np.concatenate([nothing, head], axis=-3)
        moment = moment + is_output * (moment + tail)
        tail = tail + is_output * tail
    return Response(head, tail, moment)
