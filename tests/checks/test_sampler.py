import numpy as np
import pytest
from oracles import QUICK, TINY, codes, two_resonances

import paclti
from paclti.linear.state_space import target


@pytest.mark.long
def test_a_search_that_misses_the_priors_best_optimum_is_reported(monkeypatch):
    y, x = two_resonances()
    settings = {"order": 2, "past_outputs": False, "pole_scale": 1, **QUICK}
    assert "local_optimum" not in codes(paclti.certify(y, x, **settings))

    monkeypatch.setattr("paclti.inference.modes._HOPELESS_NATS", np.inf)
    search = target.LatticeTarget._search_prior
    monkeypatch.setattr(target, "reduced_starts", lambda *_: [np.array([-1.2, 1.4]), np.array([-1.2, -1.3])])
    monkeypatch.setattr(target.LatticeTarget, "_search_prior", lambda self: search(self)[1:])
    assert "local_optimum" in codes(paclti.certify(y, x, **settings))


def test_heavy_tailed_constants_are_reported_unless_the_bound_is_vacuous_anyway(plant, monkeypatch):
    monkeypatch.setattr("paclti.inference.diagnostics.pareto_k", lambda log_terms: 0.9)
    useful, vacuous = (paclti.certify(*plant.simulate(rows), order=3, **TINY) for rows in (5000, 200))
    assert "constants_unreliable" in codes(useful) and useful.reliable
    assert vacuous.bounds["renyi"].vacuous and "constants_unreliable" not in codes(vacuous)
