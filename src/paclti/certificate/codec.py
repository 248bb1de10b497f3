"""Typed records to strict JSON and back. What is infinite is written as null, and an absent extra is left out."""

import math
from typing import Any, TypeVar

import cattrs

from paclti.bounds.claim import Rules, form_of
from paclti.bounds.skill import Skill
from paclti.common.assumptions import Assumption
from paclti.common.errors import Notice
from paclti.common.kinds import Json

Typed = TypeVar("Typed")

_converter = cattrs.Converter(
    omit_if_default=True, unstruct_collection_overrides={tuple: list}, detailed_validation=False
)
_converter.register_unstructure_hook(float, lambda value: float(value) if math.isfinite(value) else None)
_converter.register_structure_hook(float, lambda value, _: math.inf if value is None else float(value))
_converter.register_unstructure_hook(Notice, Notice._asdict)
_converter.register_structure_hook(Notice, lambda value, _: Notice(**value))
_converter.register_unstructure_hook_func(
    lambda kind: kind == frozenset[Assumption], lambda broken: sorted(each.value for each in broken)
)
for _plain in (int | str, float | str, int | list[int], str | dict[str, float]):
    _converter.register_structure_hook(_plain, lambda value, _: value)


_converter.register_unstructure_hook_func(
    lambda kind: kind == Rules, lambda rules: {name: to_json(rule) for name, rule in rules.items()}
)
_converter.register_structure_hook_func(
    lambda kind: kind == Rules,
    lambda stored, _: {name: from_json(own, form_of(name, own)) for name, own in stored.items()},
)

_structure_skill = _converter.get_structure_hook(Skill)


@_converter.register_structure_hook
def _skill(stored: Json, kind: type) -> Skill:
    """A gain of null is −∞, where any other null is +∞."""
    return _structure_skill(
        stored | {key: -math.inf for key in ("gain", "share", "recorded_gain") if stored.get(key) is None}, kind
    )


def to_json(record: object) -> Any:
    return _converter.unstructure(record)


def from_json(stored: object, kind: type[Typed]) -> Typed:
    return _converter.structure(stored, kind)
