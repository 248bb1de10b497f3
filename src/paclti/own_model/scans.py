"""What a model that uses `scan` needs, to run in float64 and to give each row's mean and noise."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions.batch_util import promote_batch_shape

from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING
from paclti.inference.loss_model import bare


@contextmanager
def with_wide_carries() -> Iterator[None]:
    """A carry must keep its type, and one that starts as float32 would not, once it has met our float64 data.

    JAX has no setting for that, so its `scan` is wrapped while the model is traced. Float32 code sees no difference.
    """
    with TRACING:
        plain = jax.lax.scan

        def scan(f: Callable[[PyTree, PyTree], PyTree], init: PyTree, *others: Any, **by_name: Any) -> PyTree:
            def step(carry: PyTree, row: PyTree) -> PyTree:
                carry, result = f(carry, row)
                return _widened(carry), result

            return plain(step, _widened(init), *others, **by_name)

        jax.lax.scan = scan  # type: ignore[assignment]
        try:
            yield
        finally:
            jax.lax.scan = plain


def _widened(tree: PyTree) -> PyTree:
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf, float) if getattr(leaf, "dtype", None) == jnp.float32 else leaf, tree
    )


def stacked(distribution: Any) -> dist.Distribution:
    """NumPyro's `scan` gives a distribution its time axis, but not those inside it, such as a Student's chi-square."""

    def is_distribution(part: object) -> bool:
        return isinstance(part, dist.Distribution)

    def inner(part: Any) -> Any:
        return stacked(part) if distribution is not bare(distribution) else promote_batch_shape(stacked(part))

    whole = copy.copy(distribution)
    for name, part in vars(distribution).items():
        if is_distribution(part):
            vars(whole)[name] = inner(part)
        elif isinstance(part, list | tuple) and part and all(map(is_distribution, part)):
            vars(whole)[name] = list(map(inner, part))
    if isinstance(whole, dist.MixtureSameFamily | dist.MixtureGeneral):
        whole._batch_shape = whole.mixing_distribution.batch_shape
    elif isinstance(whole, dist.TransformedDistribution):
        shape = whole.base_dist.shape()
        whole._batch_shape = jnp.broadcast_shapes(whole.batch_shape, shape[: len(shape) - whole.event_dim])
    return whole
