"""A linear system for python-control."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from paclti.common.errors import PacltiError
from paclti.linear.lti import StateSpace

if TYPE_CHECKING:  # python-control is optional
    import control


def for_control(
    system: StateSpace, sample_time: float | None, inputs: Sequence[str], outputs: Sequence[str], name: str
) -> "control.StateSpace":
    try:
        import control
    except ImportError:
        raise PacltiError("to_control needs python-control. Install it with: pip install control") from None
    sources, results = ([each.replace(".", "_") for each in names] for names in (inputs, outputs))
    return control.ss(*system, sample_time or True, inputs=sources, outputs=results, name=name)
