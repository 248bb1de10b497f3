"""Whether one model's leave-future-out scores are shown to lead another's, for any process.

Each score is fixed by the past, so Π(1 + τg) over the differences g has a mean of at most 1 unless the first model is
expected to lead over the record. That needs g ≥ −1/τ, so g is cut below, and what the cut adds is charged as measured.
"""

import math

import numpy as np
from scipy.special import logsumexp

_LEAST_CUT = 0.5  # nats
_HEADROOM = 1.25  # over the worst prior row, so that the cut seldom binds
_STAKES = 0.9 * 2.0 ** -np.arange(6)  # of the largest that the cut allows


def log_evidence_of_lead(differences: np.ndarray, on_prior_rows: np.ndarray) -> float:
    """ln of an e-value. The lead is shown at the level α if it is above ln(1/α)."""
    cut = max(_LEAST_CUT, _HEADROOM * float(np.max(-on_prior_rows, initial=0)))
    kept = np.maximum(differences, -cut)
    stakes = _STAKES / cut
    winnings = np.log1p(np.outer(stakes, kept)).sum(axis=1) - stakes * np.sum(kept - differences)
    return float(logsumexp(winnings)) - math.log(len(stakes))
