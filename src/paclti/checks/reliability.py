"""The one rule that makes a certificate reliable."""

from collections.abc import Iterable

from paclti.errors import Notice

# Warnings after which the number must not be acted on.
_DISOWNING = {
    "nonstationary": "the record does not look stationary",
    "heavy_tails": "the noise is heavy-tailed or not independent",
    "generator_mismatch": "the data contradict the generator",
    "limits_exceeded": "the data exceed the stated limits",
    "replayed_input": "the experiments are not independent",
}


def doubts(notices: Iterable[Notice], is_theorem: bool, converged: bool) -> list[str]:
    """Why a bound should not be relied on. It is reliable if there is no such reason and it is finite."""
    codes = {notice.code for notice in notices}
    found = [reason for code, reason in _DISOWNING.items() if code in codes]
    if "unchecked" in codes and not is_theorem:
        found.append("the record is too short to estimate the constants or check the assumptions")
    if not converged:
        found.append("the sampler has not converged")
    return found
