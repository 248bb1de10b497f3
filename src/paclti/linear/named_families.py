"""Our families, by name."""

from dataclasses import fields

from paclti.common.kinds import Keywords
from paclti.data.structure import Structure
from paclti.linear.families.arx import Arx
from paclti.linear.families.family import Family


def family_named(name: str, structure: Structure, order: int) -> Family:
    shape: Keywords = {each.name: getattr(structure, each.name) for each in fields(Structure)} | {"order": order}
    if name == Arx.name:
        return Arx(**shape)
    from paclti.linear.state_space.family import Lattice  # here, because ARX needs no JAX

    return Lattice(**shape)
