"""A bootstrap particle filter on the same chain. Its likelihood is unbiased, so it shows how far an approximate filter
is from the model as it was written."""

import jax
import jax.numpy as jnp

from paclti.common.kinds import PyTree
from paclti.filtering.marginal import Filter
from paclti.stepping.graph import Node, evaluate


def log_densities(own: Filter, inputs: dict[Node, PyTree], particles: int, key: jax.Array) -> jax.Array:
    """Of each step, for a Gaussian chain."""
    chain, observation = own.chain, own.observation
    constants = chain.recursion.constants(inputs)

    def noise(key: jax.Array, like: list[PyTree]) -> list[jax.Array]:
        keys = jax.random.split(key, len(like))
        return [jax.random.normal(each, (particles, *array.shape)) for each, array in zip(keys, like, strict=True)]

    def step(carry: PyTree, row: PyTree) -> PyTree:
        (hidden, plain), (tables, values, key) = carry, row
        known = chain.known(constants, plain, tables)
        context = observation.context_at(chain, known)

        def moved(hidden: list[PyTree], fresh: list[PyTree]) -> PyTree:
            given = known | dict(zip([*chain.hidden, *chain.fresh], [*hidden, *fresh], strict=True))
            log_weight = observation.log_density(evaluate(observation.signal, given), context, values)
            return jnp.nan_to_num(log_weight, nan=-jnp.inf), evaluate(chain.next_hidden, given)

        for_noise, for_resampling = jax.random.split(key)
        log_weights, following = jax.vmap(moved)(hidden, noise(for_noise, chain.fresh))
        # Systematic resampling: each particle's copies begin where those of the ones before it end.
        ends = jnp.floor(particles * jnp.cumsum(jax.nn.softmax(log_weights)) + jax.random.uniform(for_resampling))
        parents = jnp.cumsum(jnp.zeros(particles, int).at[ends[:-1].astype(int)].add(1, mode="drop"))
        carry = [each[parents] for each in following], evaluate(chain.next_plain, known)
        return carry, jax.nn.logsumexp(log_weights) - jnp.log(particles)

    first, others = jax.random.split(key)
    start = jax.vmap(lambda heads: chain.start(inputs, heads), out_axes=(0, None), axis_size=particles)
    rows = chain.recursion.tables(inputs, chain.steps), chain.values(inputs), jax.random.split(others, chain.steps)
    return jax.lax.scan(step, start(noise(first, chain.no_heads)), rows)[1]
