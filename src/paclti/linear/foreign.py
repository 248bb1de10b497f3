"""A model made elsewhere, as a `Predictor`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.common.output import FilePath
from paclti.data.readers.binary import is_matlab, matlab_variables
from paclti.data.readers.files import opened
from paclti.linear.generator import SLOWEST_POLE
from paclti.linear.lti import StateSpace, spectral_radius
from paclti.linear.predictor import Predictor, as_predictor, matrix_shapes

KEYS = ("A", "B", "C", "D", "K", "form", "delay", "sample_time", "dt", "Ts", "offsets")
_CONTINUOUS = 0.0


class Foreign(NamedTuple):
    predictor: Predictor
    sample_time: float | None


def foreign_model(given: UserData, n_inputs: int, n_outputs: int, sample_time: float | None) -> Foreign:
    """`sample_time` is the data's, if it is known."""
    keys = dict(given) if isinstance(given, Mapping) else _keys_of(given)
    values.check_keys(keys, KEYS, required=("A", "C"))
    stated = [values.positive(key, keys[key], zero=True) for key in ("sample_time", "dt", "Ts") if key in keys]
    own_time = stated[0] if stated else None
    shapes = {name: np.shape(values.matrix(f"The model's {name}", keys[name])) for name in "BC" if name in keys}
    inputs = shapes["B"][1] if "B" in shapes else 0
    outputs = shapes["C"][0]
    if (inputs, outputs) != (n_inputs, n_outputs):
        raise InputError(
            f"The model has {inputs} input(s) and {outputs} output(s), but the data have {n_inputs} and {n_outputs}. "
            "Name the model's own channels, in its order."
        )
    states = len(values.matrix("The model's A", keys["A"]))
    keys["A"] = values.matrix("The model's A", keys["A"], states, states)
    if own_time == _CONTINUOUS:
        keys = _discretised(keys, sample_time)
        own_time = sample_time
    if own_time and sample_time and not np.isclose(own_time, sample_time, rtol=0.02, atol=0):
        raise InputError(
            f"The model has sample time {own_time:.4g}, but the data have {sample_time:.4g}. Resample one of them or, "
            "if only the unit differs, state the data's sample_time in the model's unit."
        )
    form = values.choice("form", keys.get("form", "predictor"), ("predictor", "innovation"))
    if form == "innovation" and "K" in keys:
        keys = _from_innovation_form(keys, inputs, outputs)
    _require_stable(keys["A"])
    predictor = as_predictor(keys, n_inputs, n_outputs)
    if keys.get("offsets") is not None:
        predictor = replace(predictor, offsets=values.vector("offsets", keys["offsets"], n_inputs + n_outputs))
    return Foreign(predictor, sample_time or own_time)


def _keys_of(system: UserData) -> dict[str, UserData]:
    if hasattr(system, "K"):
        return {key: getattr(system, key) for key in (*"ABCDK", "delay", "offsets") if hasattr(system, key)}
    if isinstance(system, scipy.signal.lti | scipy.signal.dlti):  # a continuous one has no dt
        if isinstance(system, scipy.signal.ZerosPolesGain):
            A, B, C, D = _companion(system.gain * np.poly(system.zeros).real, np.poly(system.poles).real)
        else:
            A, B, C, D = (
                (getattr(system, name) for name in "ABCD")
                if hasattr(system, "A")
                else _companion(system.num, system.den)
            )
        dt = system.dt or _CONTINUOUS
    elif hasattr(system, "dt") and (hasattr(system, "A") or hasattr(system, "num")):  # python-control's
        A, B, C, D = (getattr(system, name) for name in "ABCD") if hasattr(system, "A") else _realised(system)
        dt = system.dt
    else:
        raise InputError(
            f"The model is a {type(system).__name__}. Give a linear python-control or SciPy system, a "
            "paclti.Predictor or Certificate, or the path of a TOML or MATLAB file with its matrices."
        )
    if not (np.any(B) and np.any(C)):  # a static gain, which is the same at any sample time
        return {"A": np.zeros((1, 1)), "B": np.zeros((1, np.shape(D)[1])), "C": np.zeros((len(D), 1)), "D": D}
    return {"A": A, "B": B, "C": C, "D": D} | ({} if dt is None or dt is True else {"dt": dt})


def _realised(transfer: UserData) -> StateSpace:
    """Entry by entry, because python-control needs an optional library for several channels."""
    outputs = np.eye(transfer.noutputs)
    inputs = np.eye(transfer.ninputs)
    parts = []
    for row, column in np.ndindex(len(outputs), len(inputs)):
        if np.any(numerator := transfer.num[row][column]):
            A, B, C, D = _companion(numerator, transfer.den[row][column])
            to_output = outputs[:, [row]]
            from_input = inputs[[column]]
            parts.append(StateSpace(A, B @ from_input, to_output @ C, to_output @ D @ from_input))
    if not parts:
        raise InputError("The model is zero in every channel. Give one that predicts something.")
    As, Bs, Cs, Ds = zip(*parts, strict=True)
    return StateSpace(scipy.linalg.block_diag(*As), np.vstack(Bs), np.hstack(Cs), np.sum(Ds, axis=0))


def _companion(numerators: np.ndarray, denominator: np.ndarray) -> StateSpace:
    """For one input. SciPy's `tf2ss` would drop leading terms under 1e-14, as a slow plant's are."""
    denominator = np.trim_zeros(np.atleast_1d(denominator).astype(float), "f")
    numerators = np.atleast_2d(numerators) / denominator[0]
    denominator = denominator / denominator[0]
    excess = numerators.shape[1] - len(denominator)
    if numerators[:, : max(excess, 0)].any():
        raise InputError("The model has more zeros than poles, so it reads the future. Add poles.")
    numerators = np.pad(numerators, ((0, 0), (max(-excess, 0), 0)))[:, -len(denominator) :]
    states = len(denominator) - 1
    A = np.eye(states, k=-1) - np.eye(states, 1) * denominator[1:]
    return StateSpace(A, np.eye(states, 1), numerators[:, 1:] - numerators[:, :1] * denominator[1:], numerators[:, :1])


def _discretised(keys: dict[str, UserData], sample_time: float | None) -> dict[str, UserData]:
    """With the inputs held between rows."""
    if not sample_time:
        raise InputError("The model is continuous, and the data's sample time is unknown. Give sample_time, or --time.")
    if "K" in keys or "B" not in keys:
        raise InputError("A continuous model must have B and no K. Discretise a predictor yourself, or leave K out.")
    B = values.matrix("The model's B", keys["B"], len(keys["A"]))
    A, B, *_ = scipy.signal.cont2discrete((keys["A"], B, np.eye(len(B)), np.zeros(B.shape)), sample_time)
    return keys | {"A": A, "B": B}


def _from_innovation_form(keys: dict[str, UserData], inputs: int, outputs: int) -> dict[str, UserData]:
    shapes = matrix_shapes(len(keys["A"]), inputs, outputs)
    A, B, K, C, D = (
        values.matrix(f"The model's {name}", keys.get(name, np.zeros(shape)), *shape) for name, shape in shapes.items()
    )
    return keys | {"A": A - K @ C, "B": B - K @ D}


def _require_stable(A: np.ndarray) -> None:
    if (radius := spectral_radius(A)) > SLOWEST_POLE:
        raise InputError(
            f"The model is unstable, or too nearly so: it has a pole of radius {radius:.6g}, and all must be within "
            f"{SLOWEST_POLE}, or its error grows without limit. Give a stable model or, for an unstable or integrating "
            "plant, a Predictor whose gain K on the outputs makes it stable."
        )


def read_model(path: FilePath) -> dict[str, UserData]:
    with opened(path) as stream:
        if not is_matlab(stream.read(128), str(path)):
            return values.from_toml(path, "model", dict)
        stream.seek(0)
        variables = matlab_variables(stream, as_matrices=True)
    found = {name: value for name, value in variables.items() if name in KEYS and np.size(value)}
    if "A" not in found:
        raise InputError(f"{path} holds no matrix A. In MATLAB: [A,B,C,D,Ts] = ssdata(sys); save model.mat A B C D Ts")
    found = {name: value if name in "ABCDK" else np.squeeze(value).tolist() for name, value in found.items()}
    # MATLAB marks an unspecified sample time with −1, and its K is that of the innovation form.
    return {"form": "innovation"} | {name: value for name, value in found.items() if name != "Ts" or value != -1}
