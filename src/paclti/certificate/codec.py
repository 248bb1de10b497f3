"""Typed records to strict JSON and back. What is infinite is written as null, and an absent extra is left out."""

import math
from typing import Any, TypeVar

import cattrs
from cattrs.gen import make_dict_unstructure_fn, override

from paclti.bounds.claim import Claim, Rules, form_of
from paclti.bounds.statement import ScoreGain, Skill
from paclti.common.assumptions import Assumption
from paclti.common.errors import Notice
from paclti.common.kinds import Json
from paclti.common.settings import SavedSettings, plain

Typed = TypeVar("Typed")

_converter = cattrs.Converter(
    omit_if_default=True, unstruct_collection_overrides={tuple: list}, detailed_validation=False
)
_converter.register_unstructure_hook(bool, bool)  # NumPy has one of its own
_converter.register_unstructure_hook(float, lambda value: float(value) if math.isfinite(value) else None)
_converter.register_structure_hook(float, lambda value, _: math.inf if value is None else float(value))
_converter.register_unstructure_hook(Notice, Notice._asdict)
_converter.register_structure_hook(Notice, lambda value, _: Notice(**value))
_converter.register_unstructure_hook_func(
    lambda kind: kind == frozenset[Assumption], lambda broken: sorted(each.value for each in broken)
)
_converter.register_unstructure_hook(
    SavedSettings, lambda settings: {name: plain(value) for name, value in vars(settings).items()}
)
_converter.register_structure_hook(SavedSettings, lambda stored, _: SavedSettings(**stored))
_converter.register_unstructure_hook_func(
    lambda kind: kind == Rules, lambda rules: {name: to_json(rule) for name, rule in rules.items()}
)
_converter.register_structure_hook_func(
    lambda kind: kind == Rules,
    lambda stored, _: {name: from_json(own, form_of(name, own)) for name, own in stored.items()},
)

_WITHOUT_STATISTICS: Any = {"statistics": override(omit=True)}
_converter.register_unstructure_hook(Claim, make_dict_unstructure_fn(Claim, _converter, **_WITHOUT_STATISTICS))
_structure_skill = _converter.get_structure_hook(Skill)


@_converter.register_structure_hook
def _skill(stored: Json, kind: type) -> Skill:
    """A gain of null is −∞, where any other null is +∞."""
    return _structure_skill(
        stored | {key: -math.inf for key in ("gain", "share", "recorded_gain") if stored.get(key) is None}, kind
    )


_structure_gain = _converter.get_structure_hook(ScoreGain)


@_converter.register_structure_hook
def _gain(stored: Json, kind: type) -> ScoreGain:
    return _structure_gain(stored | {"gain": -math.inf if stored["gain"] is None else stored["gain"]}, kind)


def to_json(record: object) -> Any:
    return _converter.unstructure(record)


def from_json(stored: object, kind: type[Typed]) -> Typed:
    return _converter.structure(stored, kind)
