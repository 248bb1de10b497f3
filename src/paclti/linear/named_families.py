"""Our families, by name."""

from paclti.data.structure import Structure
from paclti.linear.families.arx import Arx
from paclti.linear.families.family import Family


def family_named(name: str, structure: Structure, order: int) -> Family:
    shape = order, structure.n_inputs, structure.n_outputs, structure.past_outputs, structure.feedthrough
    if name == Arx.name:
        return Arx(*shape)
    from paclti.linear.state_space.family import Lattice  # here, because ARX needs no JAX

    return Lattice(*shape)
