"""Starting points for the lattice parameters, from reduced long ARX fits."""

import numpy as np

from paclti.data.statistics.regression import LaggedRows
from paclti.families.family import Family
from paclti.families.state_space.normal_form import lattice_parameters


def reduced_starts(table: LaggedRows, family: Family, max_pole: float) -> list[np.ndarray]:
    """Realise ARX fits of several lengths with `order` states, by the SVD of their Hankel matrices."""
    starts = []
    for lags in sorted({min(table.lags, length) for length in (family.order + 1, 2 * family.order, table.lags)}):
        columns = table.regressors(family, lags)
        width = lags * family.n_driving
        markov = table.fit(columns, family.output_channels)[0][:, :width]
        padded = np.hstack([markov, np.zeros_like(markov)])
        hankel = np.vstack([padded[:, shift : shift + width] for shift in range(0, width + 1, family.n_driving)])
        # Once as it is, and once weighted by what the data excite.
        for weighted in (hankel, hankel @ table.root[:, columns[:width]].T):
            observed = np.linalg.svd(weighted, full_matrices=False)[0][:, : family.order]
            if observed.shape[1] == family.order and (start := _from_observability(observed, family, max_pole)):
                starts.extend(start)
    return starts


def _from_observability(observed: np.ndarray, family: Family, max_pole: float) -> list[np.ndarray]:
    outputs = family.n_outputs
    try:
        A = np.linalg.lstsq(observed[:-outputs], observed[outputs:], rcond=None)[0]
        A *= min(1.0, 0.99 * max_pole / max(np.abs(np.linalg.eigvals(A)).max(), 1e-9))
        u = lattice_parameters(A, observed[:outputs], max_pole)
    except np.linalg.LinAlgError:
        return []  # not observable at this order; the other starts remain
    return [u.ravel().clip(-3, 3)] if np.isfinite(u).all() else []
