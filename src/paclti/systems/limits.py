"""Limits on the process that a user states: the source of `assumed` evidence."""

import os
from dataclasses import asdict, dataclass, fields

import numpy as np

from paclti import values
from paclti.errors import InputError
from paclti.kinds import Json


@dataclass(frozen=True)
class Limits:
    """Upper limits on z(t) = Σ Φ_k ξ(t−k), the inputs and outputs less their means.

    Attributes
    ----------
    l1
        At least Σ‖Φ_k‖, in the data's units.
    l1_moment
        At least Σ k‖Φ_k‖.
    fourth_moment
        At least E‖ξ‖⁴; m(m + 2) for m Gaussian noises.
    gamma
        At least max(2, largest eigenvalue of Cov(vec ξξᵀ)); 2 for Gaussian noise.
    input_mean, output_mean
        The true means, zero by default.

    Examples
    --------
    >>> limits = paclti.running_example().limits()
    """

    l1: float
    l1_moment: float
    fourth_moment: float
    gamma: float
    input_mean: tuple[float, ...] | None = None
    output_mean: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name, least in (("l1", 0), ("l1_moment", 0), ("fourth_moment", 1), ("gamma", 2)):
            value = values.positive(name, getattr(self, name), zero=name == "l1_moment")
            if value < least:
                raise InputError(f"{name} is {value:g}, but no noise has it below {least}. Raise it.")
            object.__setattr__(
                self, name, values.within(name, value, values.SIZES[0] * (name == "l1"), values.SIZES[1])
            )
        for name in ("input_mean", "output_mean"):
            if (mean := getattr(self, name)) is not None:
                listed = np.ravel(values.numeric(name, mean, "a list")).tolist()
                object.__setattr__(self, name, tuple(listed))

    @classmethod
    def from_dict(cls, keys: Json) -> "Limits":
        names = [field.name for field in fields(cls)]
        values.check_keys(keys, names, required=names[:4])
        return cls(**keys)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Limits":
        return values.from_toml(path, "limits", cls.from_dict)

    def to_dict(self) -> Json:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
