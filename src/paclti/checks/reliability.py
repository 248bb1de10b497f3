"""The one rule that makes a certificate reliable."""

from collections.abc import Iterable

from paclti.errors import Notice

# Warnings after which the number must not be acted on.
_DISOWNING = {
    "nonstationary": "the record does not look stationary",
    "heavy_tails": "the noise is heavy-tailed or not independent",
    "generator_mismatch": "the data contradict the generator",
    "limits_exceeded": "the data exceed the stated limits",
    "offsets_mismatch": "the data's mean is not at the offsets",
    "replayed_input": "the experiments are not independent",
}


def broken_assumptions(notices: Iterable[Notice], is_theorem: bool) -> list[str]:
    """Of the bounds that rest on the evidence. The model-free bound's only one is that the errors are steady."""
    codes = {notice.code for notice in notices}
    found = [reason for code, reason in _DISOWNING.items() if code in codes]
    if "unchecked" in codes and not is_theorem:
        found.append("the record is too short to estimate the constants or check the assumptions")
    return found


def doubts(broken: list[str], converged: bool) -> list[str]:
    """Why a bound should not be relied on. It is reliable if there is no such reason and it is finite."""
    return broken if converged else [*broken, "the sampler has not converged"]
