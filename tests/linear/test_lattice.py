import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from oracles import dense_lattice

import paclti
from paclti.inference.compiled import Compiled
from paclti.linear.state_space.lattice import lattice_parameters

lattice = Compiled(paclti.stable_predictor)
SHAPES = [(1, 1), (4, 1), (3, 2), (2, 3)]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.sampled_from(SHAPES).flatmap(lambda shape: arrays(float, shape, elements=st.floats(-1e6, 1e6))),
    st.floats(0.1, 0.999),
)
def test_every_u_is_stable_within_the_cap(u, cap):
    A, C = lattice(u, cap)
    assert np.linalg.norm(A, 2) <= cap * (1 + 1e-12)
    np.testing.assert_allclose(C.T @ C + A.T @ A / cap**2, np.eye(len(u)), atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_matches_the_product_of_sections_and_inverts(shape):
    rng = np.random.default_rng(0)
    u, basis = rng.normal(size=shape), rng.normal(size=(shape[0],) * 2)
    A, C = lattice(u, 0.9)
    for ours, dense in zip((A, C), dense_lattice(u, 0.9), strict=True):
        np.testing.assert_allclose(ours, dense, atol=1e-13)
    np.testing.assert_allclose(lattice_parameters(np.linalg.solve(basis, A @ basis), C @ basis, 0.9), u, atol=1e-6)


def test_gradient_is_right_at_zero():
    slope = Compiled(jax.grad(lambda u: paclti.stable_predictor(u, 0.5)[0].sum()))(np.zeros((1, 1)))
    assert slope.item() == pytest.approx(0.5)
