"""A known source of data: a plant in innovation form, with its input, feedback and noise."""

import copy
import inspect
import os
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.linear.lti import StateSpace, apply_response, full_response, spectral_radius
from paclti.linear.predictor import Predictor, as_predictor, complement, mean_square, predictor_response
from paclti.linear.process import LAWS, Limits, Noise, Process, independent_fourth_moments

SLOWEST_POLE = 0.9999  # its response already takes a quarter of a million rows to die away


class Generator:
    """The plant s(t+1) = A s + B x + K e, y = C s + D x + e, and the source of its input.

    The input is x(t) = input_C r(t) + w(t) + feedback y(t−1), with r(t+1) = input_A r + input_B w.
    The noises e and w are i.i.d. Their components are independent, of the law `noise` (for w,
    `input_noise` if given), and mixed by the Cholesky factors of `noise_cov` and `input_cov`.
    Student noise needs `df` (for w, `input_df` if given) above 4. `input_mean` and `output_mean`
    are added last. Leave out B and `input_cov` for a series with no input.

    Examples
    --------
    >>> source = paclti.Generator(A=[[0.8]], K=[[0.5]], C=[[1.0]], noise_cov=[[2.0]])
    """

    def __init__(
        self,
        *,
        A: ArrayLike,
        K: ArrayLike,
        C: ArrayLike,
        noise_cov: ArrayLike,
        B: ArrayLike | None = None,
        D: ArrayLike | None = None,
        input_cov: ArrayLike | None = None,
        noise: str = "gaussian",
        df: float | None = None,
        input_noise: str | None = None,
        input_df: float | None = None,
        input_A: ArrayLike | None = None,
        input_B: ArrayLike | None = None,
        input_C: ArrayLike | None = None,
        feedback: ArrayLike | None = None,
        input_mean: ArrayLike | None = None,
        output_mean: ArrayLike | None = None,
    ) -> None:
        given = {key: value for key, value in locals().items() if key != "self" and value is not None}
        states = len(values.matrix("A", A))
        self.A = values.matrix("A", A, states, states)
        self.C = values.matrix("C", C, None, states)
        outputs = len(self.C)
        self.K = values.matrix("K", K, states, outputs)
        self.B = np.zeros((states, 0)) if B is None else values.matrix("B", B, states)
        inputs = self.B.shape[1]
        if inputs and input_cov is None:
            raise InputError("input_cov is missing. With B, give the covariance of the input's noise.")
        if not inputs and input_cov is not None and np.size(input_cov):
            raise InputError("B is missing. Give B with input_cov, or neither for a series with no input.")
        self.D = _optional("D", D, outputs, inputs)
        self.noise_cov = _covariance("noise_cov", noise_cov, outputs)
        self.input_cov = _covariance("input_cov", input_cov, inputs) if inputs else np.zeros((0, 0))
        self._mean = np.concatenate(
            [values.vector("input_mean", input_mean, inputs), values.vector("output_mean", output_mean, outputs)]
        )
        self._noise = _law("noise", noise, "df", df)
        self._input_noise = _law("input_noise", input_noise or noise, "input_df", input_df or df)
        for key, laws in (("df", (noise, input_noise)), ("input_df", (input_noise or noise,))):
            if key in given and "student" not in laws:
                raise InputError(f"{key} is given, but only Student noise has one. Remove it, or use 'student'.")
        self._loop = self._close_loop(
            _input_filter(input_A, input_B, input_C, inputs), _optional("feedback", feedback, inputs, outputs)
        )
        _require_stable("A" if feedback is None else "A, in closed loop with feedback,", self._loop.A)
        self._keys = {key: np.asarray(value).tolist() for key, value in given.items()}

    @classmethod
    def from_dict(cls, keys: Json) -> "Generator":
        values.check_keys(keys, list(inspect.signature(cls).parameters), ("A", "K", "C", "noise_cov"))
        return cls(**keys)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Generator":
        return values.from_toml(path, "generator", cls.from_dict)

    def to_dict(self) -> Json:
        return copy.deepcopy(self._keys)

    def __repr__(self) -> str:
        return f"Generator({', '.join(f'{key}={value!r}' for key, value in self._keys.items())})"

    @property
    def n_inputs(self) -> int:
        return self.B.shape[1]

    @property
    def n_outputs(self) -> int:
        return len(self.C)

    @property
    def mean(self) -> np.ndarray:
        """The means of the inputs, then of the outputs."""
        return self._mean.copy()

    @property
    def gaussian(self) -> bool:
        """Whether all the noise is Gaussian, the input's included."""
        return self._noise.law == "gaussian" and (not self.n_inputs or self._input_noise.law == "gaussian")

    def simulate(self, rows: int, seed: int | np.random.Generator = 0) -> tuple[np.ndarray, np.ndarray]:
        """(y, x), each (time, channel), started in the stationary state."""
        rows = values.whole("rows", rows, 1, 10**8)
        rng = np.random.default_rng(seed if isinstance(seed, np.random.Generator) else values.whole("seed", seed, 0))
        head = self._process.response.head
        total = rows + len(head)
        noise = [self._input_noise.draw(rng, (total, self.n_inputs)), self._noise.draw(rng, (total, self.n_outputs))]
        z = apply_response(head, np.hstack(noise))[len(head) :] + self._mean
        return z[:, self.n_inputs :], z[:, : self.n_inputs]

    def noise_floor(self, weights: ArrayLike | None = None) -> float:
        """tr(W Cov(e) Wᵀ): no predictor's true loss is lower."""
        W = values.weight_matrix(weights, self.n_outputs)
        return float(np.trace(W @ self.noise_cov @ W.T))

    def true_predictor(self) -> Predictor:
        """θ_true = (A − K C, B − K D, K, C, D), which reaches the noise floor."""
        A = self.A - self.K @ self.C
        if (radius := spectral_radius(A)) >= 1:
            raise InputError(
                f"A − K C has a pole of radius {radius:.4g}, so e is not this generator's innovation "
                "and θ_true is not defined. Give the plant in innovation form."
            )
        return Predictor(A, self.B - self.K @ self.D, self.K, self.C, self.D, (0,) * self.n_inputs, self.mean)

    def true_loss(self, predictor: object, weights: ArrayLike | None = None) -> float:
        """The long-run mean of ‖W(y − ŷ)‖² for a model of a certificate, a `Predictor` or a dict."""
        if hasattr(predictor, "_response"):  # a certificate's model, whose matrices can be huge
            predicted = predictor._response
        else:
            checked = as_predictor(predictor, self.n_inputs, self.n_outputs)
            predicted = predictor_response(checked.system, checked.delays)
        if predicted.head.shape[1:] != (self.n_outputs, len(self._mean)):
            raise InputError("The predictor and the generator must have the same inputs and outputs.")
        errors = values.weight_matrix(weights, self.n_outputs) @ complement(predicted.head)
        offsets = getattr(predictor, "offsets", None)
        bias = errors.sum(axis=0) @ (self._mean - (self._mean if offsets is None else offsets))
        return mean_square(errors, self._process.response.head) + float(bias @ bias)

    def limits(self) -> Limits:
        """The tightest `Limits` that this generator meets."""
        head, tail, tail_moment = self._process.response
        norms = np.linalg.norm(head, ord=2, axis=(1, 2))
        return Limits(
            l1=float(norms.sum() + tail.sum()),
            l1_moment=float(np.arange(len(norms)) @ norms + tail_moment.sum()),
            fourth_moment=self._process.fourth_moment,
            gamma=self._process.gamma,
            input_mean=tuple(self._mean[: self.n_inputs]),
            output_mean=tuple(self._mean[self.n_inputs :]),
        )

    @cached_property
    def _process(self) -> Process:
        kurtosis = [self._input_noise.kurtosis] * self.n_inputs + [self._noise.kurtosis] * self.n_outputs
        return Process(full_response(self._loop), independent_fourth_moments(np.array(kurtosis)))

    def _close_loop(self, colour: StateSpace, feedback: np.ndarray) -> StateSpace:
        """The system from ξ to z. Its state is (s, r, y(t−1))."""
        sizes = [len(self.A), len(colour.A), self.n_outputs, self.n_inputs, self.n_outputs]
        # Each signal is a matrix acting on (state, ξ), so the equations can be written as they read.
        s, r, last_y, unit_w, unit_e = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
        w = _root(self.input_cov) @ unit_w
        e = _root(self.noise_cov) @ unit_e
        x = colour.C @ r + w + feedback @ last_y
        y = self.C @ s + self.D @ x + e
        step = np.vstack([self.A @ s + self.B @ x + self.K @ e, colour.A @ r + colour.B @ w, y])
        z = np.vstack([x, y])
        states = len(step)
        return StateSpace(step[:, :states], step[:, states:], z[:, :states], z[:, states:])


def process_of(generator: Generator) -> Process:
    return generator._process


def running_example() -> Generator:
    """Two states, one input, one output and Gaussian noise; the noise floor is 0.25.

    Returns
    -------
    Generator
        Its `Generator`.

    Examples
    --------
    >>> y, x = paclti.running_example().simulate(1000)
    """
    return Generator(
        A=[[0.7, 0.4], [-0.4, 0.7]],
        B=[[1.0], [0.3]],
        K=[[0.5], [0.1]],
        C=[[1.0, 0.0]],
        noise_cov=[[0.25]],
        input_cov=[[1.0]],
    )


def _optional(name: str, value: ArrayLike | None, rows: int, columns: int) -> np.ndarray:
    return np.zeros((rows, columns)) if value is None else values.matrix(name, value, rows, columns)


def _covariance(name: str, value: ArrayLike | None, size: int) -> np.ndarray:
    matrix = values.matrix(name, value, size, size)
    spread = np.sqrt(np.abs(np.diag(matrix)))
    spread[spread == 0] = 1
    unit = matrix / np.outer(spread, spread)
    if not np.allclose(unit, unit.T, rtol=0, atol=1e-9) or np.linalg.eigvalsh(unit)[0] < -1e-12:
        raise InputError(
            f"{name} is not a covariance: it must be symmetric, with no negative eigenvalue, "
            f"but is {matrix.tolist()}. Check its entries."
        )
    return matrix


def _root(covariance: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        variances, axes = np.linalg.eigh(covariance)
        return axes * np.sqrt(variances.clip(0))


def _law(key: str, law: str, df_key: str, df: float | None) -> Noise:
    if values.choice(key, law, LAWS) != "student":
        return Noise(law)
    if df is None or not values.is_number(df) or df <= 4:
        raise InputError(
            f"{df_key} must be above 4 for Student noise, because the bounds need a finite "
            f"fourth moment, but is {df!r}. Set it to 5, say."
        )
    return Noise(law, float(df))


def _input_filter(A: ArrayLike | None, B: ArrayLike | None, C: ArrayLike | None, inputs: int) -> StateSpace:
    missing = [name for name, part in (("input_A", A), ("input_B", B), ("input_C", C)) if part is None]
    if 0 < len(missing) < 3:
        raise InputError(f"{missing[0]} is missing. A coloured input needs input_A, input_B and input_C.")
    states = 0 if missing else len(values.matrix("input_A", A))
    colour = StateSpace(
        _optional("input_A", A, states, states),
        _optional("input_B", B, states, inputs),
        _optional("input_C", C, inputs, states),
        np.eye(inputs),
    )
    _require_stable("input_A", colour.A)
    return colour


def _require_stable(name: str, A: np.ndarray) -> None:
    if (radius := spectral_radius(A)) > SLOWEST_POLE:
        raise InputError(
            f"{name} is unstable or too nearly so: it has a pole of radius {radius:.6g}, and a "
            f"stationary generator needs all of them within {SLOWEST_POLE}. Move that pole inward."
        )
