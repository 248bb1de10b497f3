"""Learn a linear predictor from a time series, with a guarantee on its long-run error.

Only the names in `__all__` are public. Each is imported on first use, so that `import paclti`
waits for neither JAX nor ArviZ.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from paclti.bounds.ingredients import Bound
    from paclti.data.dataset import Dataset
    from paclti.data.files import read_data
    from paclti.divergence.estimate import Divergence
    from paclti.divergence.interface import renyi_divergence
    from paclti.errors import InputError, Notice, PacltiError
    from paclti.options.limits import Limits
    from paclti.systems.generator import Generator, running_example
    from paclti.systems.predictor import Predictor
    from paclti.views.diagnosis import Diagnosis
    from paclti.workflow.batch import certify_files
    from paclti.workflow.blocks import gibbs_model, one_step_predictions, sample_ladder, stable_predictor
    from paclti.workflow.certificate import Certificate, Validation
    from paclti.workflow.comparison import Comparison
    from paclti.workflow.entrance import bound, certify, compare, load, sample
    from paclti.workflow.model import Model
    from paclti.workflow.prediction import Prediction
    from paclti.workflow.repeats import Coverage, coverage

_HOMES = {
    "bounds.ingredients": ("Bound",),
    "data.dataset": ("Dataset",),
    "data.files": ("read_data",),
    "divergence.estimate": ("Divergence",),
    "divergence.interface": ("renyi_divergence",),
    "errors": ("InputError", "Notice", "PacltiError"),
    "options.limits": ("Limits",),
    "systems.generator": ("Generator", "running_example"),
    "systems.predictor": ("Predictor",),
    "views.diagnosis": ("Diagnosis",),
    "workflow.batch": ("certify_files",),
    "workflow.blocks": ("gibbs_model", "one_step_predictions", "sample_ladder", "stable_predictor"),
    "workflow.certificate": ("Certificate", "Validation"),
    "workflow.comparison": ("Comparison",),
    "workflow.entrance": ("bound", "certify", "compare", "load", "sample"),
    "workflow.model": ("Model",),
    "workflow.prediction": ("Prediction",),
    "workflow.repeats": ("Coverage", "coverage"),
}

__all__ = [
    "Bound", "Certificate", "Comparison", "Coverage", "Dataset", "Diagnosis", "Divergence", "Generator",
    "InputError", "Limits", "Model", "Notice", "PacltiError", "Prediction", "Predictor", "Validation",
    "bound", "certify", "certify_files", "compare", "coverage", "gibbs_model", "load",
    "one_step_predictions", "read_data", "renyi_divergence", "running_example", "sample",
    "sample_ladder", "stable_predictor",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"paclti.{home}"), name)
    raise AttributeError(f"module 'paclti' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
