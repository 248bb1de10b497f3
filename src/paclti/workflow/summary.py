"""The summary of a certificate: the trace's figures put through the bounds at one confidence."""

import math
from typing import Any

from paclti.bounds.formulas import Terms
from paclti.bounds.ingredients import Ingredients, margins
from paclti.divergence.estimate import Divergence
from paclti.errors import Notice
from paclti.views import wording


def strict(value: Any) -> Any:
    """A copy that is strict JSON: None for what is not finite."""
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def terms_at(metadata: dict[str, Any], confidence: float) -> Terms:
    return Terms(*metadata["terms"])._replace(alpha=(1 - confidence) / metadata["summary"]["candidates"])


def summarise(metadata: dict[str, Any], divergence: Divergence, confidence: float, bound: str) -> dict[str, Any]:
    summary = metadata["summary"] | {"confidence": confidence, "bound": bound}
    terms, parts = terms_at(metadata, confidence), Ingredients.from_json(metadata["ingredients"])
    bounds = {}
    for name, (r_n, mcse) in margins(parts, divergence, terms).items():
        value = summary["empirical_loss"] + r_n
        bounds[name] = {"r_n": r_n, "value": value, "mcse": mcse, "vacuous": not value < summary["output_variance"]}

    notices = [Notice(*each) for each in metadata["notices"]]
    if divergence.problems:
        notices.append(Notice("divergence_unreliable", " ".join(divergence.problems[:2])))
    if bounds["renyi"]["vacuous"]:  # nobody is misled by a vacuous bound that should be larger still
        notices = [each for each in notices if each.code != "constants_unreliable"]
    if bounds[bound]["vacuous"]:
        remedy = "" if bound == "kl" else " Try bound='kl'."
        remedy += "" if summary["prior_rows"] else " Learn the prior from the first rows (prior_fraction=0.5)."
        message = (
            f"The {bound} bound is no better than always predicting the mean.{remedy} More rows or a better order help."
        )
        notices.append(Notice("vacuous", message))
    summary = strict(
        summary
        | {
            "divergence": {name: getattr(divergence, name) for name in ("log_d2", "log_d2_mcse", "kl", "kl_mcse")},
            "constants": {
                "K": terms.K,
                "G1": math.sqrt(parts.G1_squared.value),
                "G2": math.sqrt(parts.G2_squared.value),
                "delta": terms.delta,
            },
            "inflation": terms.inflation,
            "bounds": bounds,
            "warnings": [notice._asdict() for notice in notices],
        }
    )
    finite = summary["bounds"][bound]["value"] is not None
    return summary | {"verdict": wording.verdict(summary), "reliable": finite and not wording.doubts(summary)}
