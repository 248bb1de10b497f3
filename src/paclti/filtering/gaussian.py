"""The filter that keeps a Gaussian over the state. For a linear step and Gaussian noise it is Kalman's, and exact.

Each step gives a Gaussian over (signal, next state). It is then conditioned on one term of the row at a time. With z
the whitened part of the signal that a term reads, the state's regression on z stays, and z gets the mean and the
covariance that it has once the term is known.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from paclti.common.kinds import PyTree
from paclti.filtering.beliefs import TINY, Belief, Linearised, Update, product, smoothed_noise, whitened
from paclti.filtering.chain import Chain, Observation, Part, refusal
from paclti.filtering.fused import fused_scan
from paclti.filtering.marginal import Filter
from paclti.filtering.quadrature import MOST_DIMENSIONS, Tilted, nodes, tilted
from paclti.filtering.signal import acts_by_column, affine_nodes, signal_of
from paclti.inference.loss_model import bare
from paclti.stepping.graph import Node, evaluate, reached, sources_of, traced
from paclti.stepping.sites import centre_of

_UNROLLED_TERMS = 4  # of a site; more go in a loop, which compiles faster


class Forecast(NamedTuple):
    signal: Belief
    context: list[PyTree]


class _Terms(NamedTuple):
    """How one observed site reads the signal."""

    signal: list[Node]
    indices: np.ndarray  # (term, dimension), in the flat signal
    is_normal: bool  # then those entries are its own values, with their noise

    @property
    def width(self) -> int:
        return len(self.indices) if self.is_normal else _size(self.signal)

    @property
    def entries(self) -> slice:
        return slice(self.indices[0, 0], self.indices[0, 0] + self.width)


def flat(arrays: Sequence[PyTree]) -> jax.Array:
    return jnp.concatenate([jnp.ravel(each) for each in arrays]) if arrays else jnp.zeros(0)


def unflat(vector: jax.Array, like: Sequence[PyTree]) -> list[jax.Array]:
    ends = np.cumsum([0, *(math.prod(each.shape) for each in like)])
    return [vector[start:stop].reshape(each.shape) for start, stop, each in zip(ends, ends[1:], like, strict=False)]


def _size(arrays: Sequence[PyTree]) -> int:
    return sum(math.prod(each.shape) for each in arrays)


class GaussianFilter(Filter):
    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        name = chain.latents[0].name
        if not all(jnp.issubdtype(node.dtype, jnp.floating) for node in chain.hidden):
            raise refusal(name, "it is rounded or compared, and the result is carried on", "Carry the state itself.")
        basis = {*chain.hidden, *chain.fresh}
        linear = affine_nodes(chain.ends, chain.random, basis)
        # Where the state moves nonlinearly it is linearised, so a signal may start from the next state too.
        affine = affine_nodes(chain.ends, chain.random, basis | (set(chain.next_hidden) & chain.random))
        self._terms: list[_Terms] = []
        self._width = 0  # of the flat signal
        for part in chain.observed:
            terms = self._reading(part, affine)
            self._terms.append(terms._replace(indices=self._width + terms.indices))
            self._width += terms.width
        self.observation = Observation.of(chain, [each.signal for each in self._terms])
        is_linear = all(
            node in linear or node not in chain.random for node in [*self.observation.signal, *chain.next_hidden]
        )
        self.is_exact = is_linear and all(each.is_normal for each in self._terms) and self._starts_linearly()
        self.kind = "Kalman" if self.is_exact else "Gaussian"

    @property
    def states(self) -> int:
        return _size(self.chain.hidden)

    def _reading(self, part: Part, affine: set[Node]) -> _Terms:
        random = self.chain.random
        arrays = [node for node in part.arrays[1:] if node in random]
        own = signal_of(arrays, affine)
        law = part.site.law
        is_normal = issubclass(law, dist.Normal | dist.MultivariateNormal) and arrays == [
            part.arrays[part.site.location or 0]
        ]
        by_column = not part.site.event_dim and acts_by_column(arrays, own, random, part.columns)
        dimensions = len(own) if by_column else _size(own)
        if is_normal and (own == arrays or dimensions > MOST_DIMENSIONS):
            return _Terms(arrays, np.arange(part.columns)[:, None], True)
        if dimensions > MOST_DIMENSIONS:
            cause = f"the site {part.name!r} reads {dimensions} of its values at once, and not linearly"
            raise refusal(
                self.chain.latents[0].name, cause, f"Let each column read at most {MOST_DIMENSIONS} sums of them."
            )
        if not by_column:
            return _Terms(own, np.arange(dimensions)[None], False)
        sizes = np.array([math.prod(node.shape) for node in own])
        return _Terms(own, np.cumsum(sizes) - sizes + np.arange(part.columns)[:, None] % sizes, False)

    def _starts_linearly(self) -> bool:
        chain = self.chain
        if not chain.with_heads:
            return True
        start = lambda parameters, heads: chain.start(chain.inputs(parameters), heads)[0]  # noqa: E731
        (_, heads), first = traced(start, chain.model.survey.parameters, jax.eval_shape(lambda: chain.no_heads))
        random = reached(first, heads)
        return set(first) & random <= affine_nodes(first, random, heads)

    def _signal(self, vector: jax.Array) -> list[jax.Array]:
        """The values of the observation's nodes. Those of a normal site are never asked for, and are left at 0."""
        found = []
        for terms in self._terms:
            own = terms.signal
            found += [node.zeros for node in own] if terms.is_normal else unflat(vector[terms.entries], own)
        return found

    def _moved(self, known: Mapping[Node, PyTree], state: jax.Array, noise: jax.Array) -> jax.Array:
        """(signal, next state), flat, before any site's own noise."""
        chain = self.chain
        given = zip(
            [*chain.hidden, *chain.fresh], [*unflat(state, chain.hidden), *unflat(noise, chain.fresh)], strict=True
        )
        remaining = iter(evaluate([*self.observation.signal, *chain.next_hidden], {**known, **dict(given)}))
        found: list[PyTree] = []
        for part, terms in zip(chain.observed, self._terms, strict=True):
            values = [next(remaining) for _ in terms.signal]
            found += [jnp.broadcast_to(values[0], part.row_shape)] if terms.is_normal else values
        return flat([*found, *remaining])

    def _linearised(self, known: Mapping[Node, PyTree], state: jax.Array) -> Linearised:
        return Linearised(*jax.jacfwd(functools.partial(self._moved, known), (0, 1))(state, self._no_noise))

    @property
    def _no_noise(self) -> jax.Array:
        return jnp.zeros(_size(self.chain.fresh))

    def _fixed_slopes(self, constants: list[PyTree]) -> Linearised | None:
        """They are worked out once if they are the same at every step."""
        chain = self.chain
        plain, tables = ([node.zeros for node in each] for each in (chain.plain, chain.tables))
        arguments = constants, plain, tables, jnp.zeros(self.states)
        (fixed, *varying), slopes = traced(
            lambda *given: self._linearised(chain.known(*given[:3]), given[3]), *arguments
        )
        if sources_of(slopes).intersection(jax.tree.leaves(varying)):
            return None
        return Linearised(*map(jnp.asarray, evaluate(slopes, dict(zip(fixed, constants, strict=True)))))

    def _noise_root(self, context: list[PyTree]) -> jax.Array:
        """(variable, column): how the normal sites' own standard noise enters."""
        signal = [node.zeros for node in self.observation.signal]
        blocks = []
        for place, (part, terms) in enumerate(zip(self.chain.observed, self._terms, strict=True)):
            if not terms.is_normal:
                blocks.append(jnp.zeros((terms.width, 0)))
                continue
            law = bare(self.observation.site(place, signal, context).site["fn"])
            if isinstance(law, dist.Normal):
                blocks.append(jnp.eye(terms.width) * jnp.broadcast_to(law.scale, part.row_shape).ravel())
            else:
                size = part.row_shape[-1]
                roots = jnp.broadcast_to(law.scale_tril, (*part.row_shape, size)).reshape(-1, size, size)
                blocks.append(jax.scipy.linalg.block_diag(*roots))
        return jax.scipy.linalg.block_diag(*blocks, jnp.zeros((self.states, 0)))

    def _updated(self, belief: Belief, context: list[PyTree], values: jax.Array) -> tuple[Belief, list[Update]]:
        """The belief is over the signal and any further variables. Each site's updates are stacked."""
        observation = self.observation
        is_seen = observation.counted(context) & ~jnp.isnan(values)
        found = []
        for place, terms in enumerate(self._terms):
            columns = observation.columns_of(place)
            count = len(terms.indices)

            def update(
                belief: Belief, term: PyTree, place: int = place, terms: _Terms = terms
            ) -> tuple[Belief, Update]:
                number, indices, value, seen = term
                regression, whitening, sizes = whitened(belief.covariance, indices)
                if terms.is_normal:
                    z = (jnp.where(seen, value, 0) - belief.mean[indices[0]]) / sizes[0]
                    tilt = Tilted(-(z**2 + math.log(2 * math.pi)) / 2 - jnp.log(sizes[0]), z[None], jnp.zeros((1, 1)))
                else:
                    given = belief.mean[: self._width], regression[: self._width], context, values
                    likelihood = functools.partial(
                        self._log_likelihood, place, number if len(terms.indices) > 1 else None
                    )
                    fixed = functools.partial(likelihood, *jax.lax.stop_gradient(given))
                    tilt = tilted(functools.partial(likelihood, *given), fixed, len(indices))
                unchanged = Tilted(jnp.zeros(()), jnp.zeros(len(indices)), jnp.eye(len(indices)))
                tilt = jax.tree.map(functools.partial(jnp.where, seen), tilt, unchanged)
                shrunk = product(product(regression, tilt.covariance - unchanged.covariance), regression.T)
                moved = Belief(belief.mean + (regression * tilt.mean).sum(axis=1), belief.covariance + shrunk)
                return moved, Update(regression, whitening, tilt)

            seen = is_seen[columns].reshape(count, -1).any(axis=1)
            belief, updates = _each(update, belief, (np.arange(count), terms.indices, values[columns][:count], seen))
            found.append(updates)
        return belief, found

    def _log_likelihood(
        self,
        place: int,
        term: PyTree,
        mean: jax.Array,
        regression: jax.Array,
        context: list[PyTree],
        values: jax.Array,
        z: jax.Array,
    ) -> jax.Array:
        """Of one term of a site, or of all if `term` is None."""
        terms = self.observation.terms(place, self._signal(mean + (regression * z).sum(axis=1)), context, values)
        return terms.sum() if term is None else terms[term]

    def _start(self, inputs: dict[Node, PyTree]) -> tuple[jax.Array, jax.Array, list[PyTree]]:
        """The first state's mean, its derivative by the noise of the first rows, and the plain state."""
        heads = self.chain.no_heads
        hidden, plain = self.chain.start(inputs, heads)
        if not heads:
            return flat(hidden), jnp.zeros((self.states, 0)), plain
        slope = jax.jacfwd(lambda noise: flat(self.chain.start(inputs, unflat(noise, heads))[0]))(flat(heads))
        return flat(hidden), slope, plain

    def _step(self, constants: PyTree, carry: PyTree, row: PyTree) -> tuple[PyTree, Forecast, list[Update], PyTree]:
        """The next carry, the row's forecast and updates, and what else the smoother needs."""
        chain, width = self.chain, self._width
        (own_constants, fixed), (state, plain), (tables, values) = constants, carry, row
        known = chain.known(own_constants, plain, tables)
        context = self.observation.context_at(chain, known)
        slopes = fixed or self._linearised(known, state.mean)
        own = self._noise_root(context)
        spread = product(product(slopes.by_state, state.covariance), slopes.by_state.T)
        covariance = spread + product(slopes.by_noise, slopes.by_noise.T) + product(own, own.T)
        joint = Belief(self._moved(known, state.mean, self._no_noise), covariance)
        forecast = Forecast(Belief(joint.mean[:width], covariance[:width, :width]), context)
        joint, updates = self._updated(joint, context, values)
        following = Belief(joint.mean[width:], joint.covariance[width:, width:]), evaluate(chain.next_plain, known)
        return following, forecast, updates, (None if fixed else slopes, own)

    def _loop(self, inputs: dict[Node, PyTree]) -> tuple[PyTree, PyTree, PyTree]:
        """The constants, the first carry and the rows that `_step` takes."""
        chain = self.chain
        constants = chain.recursion.constants(inputs)
        mean, root, plain = self._start(inputs)
        rows = chain.recursion.tables(inputs, chain.steps), chain.values(inputs)
        return (constants, self._fixed_slopes(constants)), (Belief(mean, product(root, root.T)), plain), rows

    def run(self, inputs: dict[Node, PyTree]) -> tuple[Forecast, jax.Array, dict[str, jax.Array]]:
        def step(*given: PyTree) -> PyTree:
            carry, forecast, updates, _ = self._step(*given)
            return carry, (_log_mass(updates), forecast)

        log_densities, forecasts = fused_scan(step, *self._loop(inputs))
        return forecasts, log_densities, {}

    def log_density(self, forecast: Forecast, values: jax.Array) -> jax.Array:
        return _log_mass(self._updated(forecast.signal, forecast.context, values)[1])

    def mean(self, forecast: Forecast) -> jax.Array:
        signal, context = forecast
        found = []
        for place, terms in enumerate(self._terms):
            if terms.is_normal:
                found.append(signal.mean[terms.entries])
                continue
            points, weights = (jnp.asarray(each.tolist()) for each in nodes(terms.indices.shape[1]))

            def centre(vector: jax.Array, place: int = place) -> jax.Array:
                site = self.observation.site(place, self._signal(vector), context)
                if (own := centre_of(site.site["fn"])) is None:
                    raise NotImplementedError
                return site.table(own)[0]

            def averaged(indices: jax.Array, points: jax.Array = points, weights: jax.Array = weights) -> jax.Array:
                return weights @ jax.vmap(centre)(signal.mean + points @ whitened(signal.covariance, indices)[0].T)

            means = jax.vmap(averaged)(jnp.asarray(terms.indices))
            found.append(jnp.diagonal(means) if len(means) > 1 else means[0])
        return jnp.concatenate(found)

    def sample(self, forecast: Forecast, key: jax.Array) -> jax.Array:
        signal, context = forecast
        first, *keys = jax.random.split(key, 1 + len(self._terms))
        jitter = 10 * jnp.finfo(signal.mean.dtype).eps * jnp.diag(jnp.diagonal(signal.covariance) + TINY)
        root = (
            jnp.sqrt(signal.covariance.clip(0)) if self._width == 1 else jnp.linalg.cholesky(signal.covariance + jitter)
        )
        vector = signal.mean + root @ jax.random.normal(first, (self._width,))
        return jnp.concatenate(
            [
                vector[terms.entries]
                if terms.is_normal
                else self.observation.site(place, self._signal(vector), context).drawn(keys[place])[0]
                for place, terms in enumerate(self._terms)
            ]
        )

    def smoothed(self, inputs: dict[Node, PyTree], key: jax.Array) -> dict[str, jax.Array]:
        chain = self.chain
        constants, carry, rows = self._loop(inputs)

        def step(carry: PyTree, row: PyTree) -> PyTree:
            carry, _, updates, others = self._step(constants, carry, row)
            return carry, (updates, *others)

        updates, slopes, own_noise = jax.lax.scan(step, carry, rows)[1]
        for_smoother, *keys = jax.random.split(key, 1 + len(chain.drawn))
        head, noise = smoothed_noise(self._start(inputs)[1], updates, slopes, own_noise, constants[1], for_smoother)
        by_source = jax.vmap(lambda each: unflat(each, chain.fresh))(noise)
        heads = dict(zip(chain.with_heads, unflat(head, chain.no_heads), strict=True))
        found = {}
        for latent, source, drawn, own in zip(chain.drawn, chain.recursion.sources, by_source, keys, strict=True):
            first = chain.recursion.first + chain.recursion.leads[source]
            rows = jnp.moveaxis(drawn.squeeze(1 + source.axis)[-first:][: source.length], 0, source.axis)
            # No row says anything of the noise that comes after the last.
            whole = jax.lax.dynamic_update_slice_in_dim(jax.random.normal(own, latent.shape), rows, 0, source.axis)
            if latent in heads:
                whole = jax.lax.dynamic_update_slice_in_dim(whole, heads[latent], 0, source.axis)
            found[latent.name] = whole
        return found


def _log_mass(updates: list[Update]) -> jax.Array:
    return sum((each.tilt.log_mass.sum() for each in updates), jnp.zeros(()))


def _each(function: Callable[[PyTree, PyTree], PyTree], carry: PyTree, terms: PyTree) -> PyTree:
    """`jax.lax.scan`, written out if there are few terms, so that their indices stay constants."""
    if len(terms[0]) > _UNROLLED_TERMS:
        return jax.lax.scan(function, carry, terms)
    found = []
    for term in zip(*terms, strict=True):
        carry, result = function(carry, term)
        found.append(result)
    return carry, jax.tree.map(lambda *each: jnp.stack(each), *found)
