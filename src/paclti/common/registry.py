"""Every bound, kind of evidence, predictor family, method and guide, by name.

An entry names its code, which is imported on first use. So settings are checked without JAX, and
a fit loads only what it needs.
"""

import pkgutil
from typing import Any, NamedTuple


class FamilyEntry(NamedTuple):
    place: str
    highest_order: int


# In the order of every table.
BOUNDS = {
    "renyi": "bounds.renyi:Renyi",
    "weighted": "bounds.renyi:Weighted",
    "kl": "bounds.kl:Kl",
    "model-free": "bounds.model_free:ModelFree",
}
MODEL_FREE = "model-free"  # it has settings, checks and a verdict of its own
# A fit rests on the first kind that applies to its settings.
EVIDENCE = {
    "known": "linear.stated:Known",
    "assumed": "linear.stated:Assumed",
    "estimated": "linear.estimated:Estimated",
}
STATED = {"generator": "linear.generator:Generator", "limits": "linear.process:Limits"}  # what the first two rest on

# The first is the default.
FAMILIES = {
    "state-space": FamilyEntry("linear.state_space.family:Lattice", highest_order=30),
    "arx": FamilyEntry("linear.families.arx:Arx", highest_order=100),
}
GUIDES = {
    "diagonal": "inference.guides:Diagonal",
    "full": "inference.guides:Full",
    "laplace": "inference.guides:Laplace",
    "flow": "inference.guides:Flow",
}
ANY_GUIDE = "linear.fitting.variational:variational_fit"
METHODS = {
    "nuts": "linear.fitting.gibbs:gibbs_fit",
    "optimal": "linear.fitting.optimal:optimal_fit",
    **dict.fromkeys(GUIDES, ANY_GUIDE),
}
OWN_GUIDE = "inference.guides:own_guide"
EXTERNAL = "external"  # the method of a certificate for draws made elsewhere
NUMPYRO = "numpyro"  # the method of a certificate for a user's own model with an ordinary likelihood
NONLINEAR = "nonlinear"  # the family of a user's model that is no stable linear predictor
GIVEN = "given"  # the method of a certificate for one model made elsewhere


def load(place: str) -> Any:
    return pkgutil.resolve_name(f"paclti.{place}")
