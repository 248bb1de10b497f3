"""What a predictor may read, and where each of its gains sits in the flat vector."""

from typing import NamedTuple

import numpy as np

from paclti.systems.lti import StateSpace


class Structure(NamedTuple):
    """A predictor class. It is hashable, so that compiled code can be keyed on it."""

    family: str
    order: int
    n_inputs: int
    n_outputs: int
    past_outputs: bool = True
    feedthrough: bool = False

    @property
    def n_channels(self) -> int:
        return self.n_inputs + self.n_outputs

    @property
    def n_states(self) -> int:
        return self.order * self.n_outputs if self.family == "arx" else self.order

    @property
    def n_driving(self) -> int:
        """How many channels, counted from the first, drive the state."""
        return self.n_channels if self.past_outputs else self.n_inputs

    @property
    def n_direct(self) -> int:
        return self.n_inputs if self.feedthrough else 0

    @property
    def n_gains(self) -> int:
        return self.n_states * self.n_driving + self.n_outputs * self.n_direct

    @property
    def n_lattice(self) -> int:
        return 0 if self.family == "arx" else self.order * self.n_outputs

    def assemble(self, A: np.ndarray, C: np.ndarray, gains: np.ndarray) -> StateSpace:
        """Predictors z → ŷ, from gains (draw, gain) that hold [B K] by rows and then D by rows."""
        draws, split = len(gains), self.n_states * self.n_driving
        B = np.zeros((draws, self.n_states, self.n_channels))
        D = np.zeros((draws, self.n_outputs, self.n_channels))
        B[..., : self.n_driving] = gains[:, :split].reshape(draws, self.n_states, self.n_driving)
        D[..., : self.n_direct] = gains[:, split:].reshape(draws, self.n_outputs, self.n_direct)
        return StateSpace(np.broadcast_to(A, (draws, *A.shape[-2:])), B, np.broadcast_to(C, (draws, *C.shape[-2:])), D)

    def in_user_units(self, predictors: StateSpace, scales: np.ndarray) -> StateSpace:
        output_scales = scales[self.n_inputs :, None]
        A, B, C, D = predictors
        return StateSpace(A, B / scales, output_scales * C, output_scales * D / scales)
