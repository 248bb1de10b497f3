"""One predictor to deploy, with its own bound."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from paclti.api.export import for_control
from paclti.certificate.statements import ModelBounds
from paclti.certificate.summary import Summary
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.common.rounding import number, percent, upward
from paclti.linear.filters import linear_form, without_intercept
from paclti.linear.forecast import plant_of, with_delay_states
from paclti.linear.lti import Response, StateSpace, advanced, realisation
from paclti.linear.predictor import Predictor, complement
from paclti.service.prediction import predict
from paclti.service.service import Service
from paclti.views import text

if TYPE_CHECKING:  # python-control is optional
    import control


class Model:
    """One predictor from a certificate: see `Certificate.model`.

    Attributes
    ----------
    kind
        "draw", "map", "mean" or "average".
    A, B, K, C, D, delay
        As in `Predictor`. They act on the data less `offsets`.
    offsets
        Those of the inputs, then of the outputs. With seasons or a drift, see `baseline`.
    intercept
        What is added to each prediction. It is 0 unless a NumPyro model has a drift, which no offsets can take in.
    empirical_loss
        This model's own error on the scored rows.
    loss_bound
        With the certificate's confidence, its true loss is at most this.
    gap_bound
        Likewise for its true loss less its empirical loss.
    distance_bound
        Likewise for (Σ_k ‖W(h_k − h_true,k)‖_F²)^½, between its impulse response and that of θ_true. It is inf unless
        a generator is known and excites every frequency.

    Examples
    --------
    >>> bound = cert.model("map").loss_bound
    """

    def __init__(
        self, kind: str, system: StateSpace | None, service: Service, summary: Summary, bounds: ModelBounds
    ) -> None:
        """The average comes with no `system`: its matrices can be huge, so they are made only if asked for."""
        self.kind = kind
        self._system = system
        self._service = service
        self._linear = linear_form(service.average)
        self._summary = summary
        self.empirical_loss = bounds.empirical_loss
        self.loss_bound = bounds.loss
        self.distance_bound = bounds.distance
        self._rests_on = bounds.rests_on
        self.gap_bound = self.loss_bound - self.empirical_loss
        self.offsets, self.intercept = without_intercept(self._linear)
        self.delay = tuple(service.preprocessing.delays[: len(service.preprocessing.inputs)])

    @cached_property
    def _predictor(self) -> Predictor:
        system = self._system or realisation(advanced(self._response.head, self._linear.framing.delays))
        return Predictor.from_system(system, self.delay)

    A = property(lambda self: self._predictor.A)
    B = property(lambda self: self._predictor.B)
    K = property(lambda self: self._predictor.K)
    C = property(lambda self: self._predictor.C)
    D = property(lambda self: self._predictor.D)

    @property
    def _response(self) -> Response:
        return Response.exact(complement(self._linear.on_rows[0]))

    def predict(self, y: UserData, x: UserData = None, *, steps: int = 1, start: int | None = None) -> UserData:
        """Predictions from the outputs up to `steps` rows earlier, shaped like `y`.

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
        >>> predicted = cert.model().predict(y, x)
        """
        return predict(self._service, y, x, steps, start)

    def baseline(self, rows: int, start: int = 0) -> np.ndarray:
        """The offsets plus seasonal means and drift. Exported systems act on the data less this.

        Parameters
        ----------
        rows
            How many.
        start
            The first one's number in the record.

        Returns
        -------
        numpy.ndarray
            Of shape (time, channel): the inputs, then the outputs.

        Examples
        --------
        >>> level = cert.model().baseline(10)
        """
        return replace(self._service.preprocessing, offsets=self.offsets.tolist()).baseline(
            values.start_step(start), values.whole("rows", rows, 0)
        )

    def to_scipy(self, system: str) -> "scipy.signal.StateSpace":
        """A `scipy.signal.StateSpace`: the "predictor" (inputs and outputs → ŷ) or the "plant" (inputs → y).

        The plant is the one that the predictor implies, A + K C. It is not certified, and need not be stable.

        Parameters
        ----------
        system
            "predictor" or "plant".

        Returns
        -------
        scipy.signal.StateSpace
            A discrete system at the record's sample time, with any delay as further states.

        Examples
        --------
        >>> plant = cert.model().to_scipy("plant")
        """
        return scipy.signal.StateSpace(*self._exported(system), dt=self._summary.settings.sample_time or 1.0)

    def to_control(self, system: str) -> "control.StateSpace":
        """The same as `to_scipy`, for python-control, with named signals.

        Parameters
        ----------
        system
            "predictor" or "plant".

        Returns
        -------
        control.StateSpace
            A discrete system at the record's sample time, with any delay as further states.

        Examples
        --------
        >>> plant = cert.model().to_control("plant")
        """
        exported = self._exported(system)
        preprocessing = self._service.preprocessing
        sources = (preprocessing.inputs + preprocessing.outputs)[: exported.B.shape[1]]
        results = [f"{name}_predicted" if system == "predictor" else name for name in preprocessing.outputs]
        return for_control(exported, self._summary.settings.sample_time, sources, results, system)

    def _exported(self, system: str) -> StateSpace:
        predictor = self._predictor
        inputs = len(self.delay)
        if values.choice("system", system, ("predictor", "plant")) == "predictor":
            return with_delay_states(predictor.system, predictor.delays)
        if not inputs:
            raise InputError("The plant runs from inputs to outputs, and there are no inputs. Export the 'predictor'.")
        A, B, C, D = plant_of(predictor.system)
        return with_delay_states(StateSpace(A, B[:, :inputs], C, D[:, :inputs]), predictor.delays[:inputs])

    def __repr__(self) -> str:
        summary = self._summary
        sentences = [
            f"The {self.kind} model has measured error {number(self.empirical_loss)}.",
            f"With {percent(summary.confidence)} confidence, on {summary.evidence} evidence, its long-run error "
            f"is at most {upward(self.loss_bound)}, by the {self._rests_on} bound.",
        ]
        if math.isfinite(self.distance_bound):
            sentences.append(f"Its distance from the true predictor is at most {upward(self.distance_bound)}.")
        if doubts := summary.bounds[self._rests_on].doubts:
            sentences.append(f"This should not be relied on, because {' and '.join(doubts)}.")
        return text.wrapped(" ".join(sentences))
