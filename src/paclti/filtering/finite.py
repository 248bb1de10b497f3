"""The forward recursion over a finite state, which is exact.

The belief has a weight for each of some slots, and each slot holds one value of the hidden state. If the next state
follows from this row's latents alone, there is a slot for each of their values. If not, the state must be made of whole
numbers, and there is a slot for each value that those can have.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree
from paclti.filtering.chain import Chain, Observation, refusal
from paclti.filtering.fused import fused_scan
from paclti.filtering.marginal import Filter
from paclti.stepping.graph import Node, evaluate, reached
from paclti.stepping.sites import centre_of

MOST_MOVES = 10_000  # slots × values of a row's latents: a judgement, at which a gradient takes about a second
_CARRY_IT = "Let the scan carry the latent's own value, and compute the rest from that."


class Forecast(NamedTuple):
    weights: jax.Array  # of a mixture
    signals: list[PyTree]  # with an entry for each of its components
    context: list[PyTree]


class _Moves(NamedTuple):
    """One row's, as (slot, value of its latents)."""

    weights: jax.Array  # given that row too
    slots: jax.Array  # to which each leads


def _every_value(like: Sequence[PyTree], counts: Sequence[int]) -> list[np.ndarray]:
    """All ways to fill these arrays with whole numbers under their `counts`, along a new first axis."""
    sizes = [math.prod(each.shape) for each in like]
    ways = list(itertools.product(*map(range, np.repeat(counts, sizes).astype(int))))
    table = np.array(ways, int).reshape(len(ways), -1)
    pieces = np.split(table, np.cumsum(sizes)[:-1], axis=1)
    return [piece.reshape(-1, *each.shape).astype(each.dtype) for piece, each in zip(pieces, like, strict=False)]


def _count(like: Sequence[PyTree], counts: Sequence[int]) -> int:
    return math.prod(count ** math.prod(each.shape) for each, count in zip(like, counts, strict=True))


class FiniteFilter(Filter):
    is_exact = True
    kind = "forward"

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        name = chain.drawn[0].name
        signals = [[node for node in part.arrays[1:] if node in chain.random] for part in chain.observed]
        self.observation = Observation.of(chain, signals)
        of_earlier_rows = reached(chain.ends, chain.hidden)
        self._signal_remembers = bool(of_earlier_rows.intersection(self.observation.signal))
        choices = [each.choices for each in chain.drawn]
        self._values = _count(chain.fresh, choices)
        first_choices = [each.choices for each in chain.firsts]
        self._starts = _count(chain.firsts, first_choices)
        self._by_last_value = not of_earlier_rows.intersection(chain.next_hidden) and self._starts <= self._values
        self._counts = [2 if node.dtype == bool else max(choices + first_choices) for node in chain.hidden]
        if not self._by_last_value and any(jnp.issubdtype(node.dtype, jnp.floating) for node in chain.hidden):
            raise refusal(name, "a real number that is carried on depends on its whole past", _CARRY_IT)
        self._slots = self._values if self._by_last_value else _count(chain.hidden, self._counts)
        if max(self._slots * self._values, self._starts) > MOST_MOVES:
            cause = f"it has over {MOST_MOVES:,} ways to move from one row to the next"
            raise refusal(name, cause, "Use fewer states, or give each series as an experiment of its own.")
        self._fresh = _every_value(chain.fresh, choices)
        self._firsts = _every_value(chain.firsts, first_choices)

    @property
    def states(self) -> int:
        return self._slots

    def _slot_of(self, hidden: Sequence[PyTree]) -> jax.Array:
        """−1 for a state that no slot holds."""
        slot, is_held = jnp.zeros((), int), jnp.array(True)
        for array, count in zip(hidden, self._counts, strict=True):
            for digit in jnp.ravel(array).astype(int):
                slot, is_held = slot * count + digit, is_held & (digit >= 0) & (digit < count)
        return jnp.where(is_held, slot, -1)

    def _into_slots(self, weights: jax.Array, slots: jax.Array) -> jax.Array:
        """They are NaN if any weight leaves the slots, as that of a counter would. It must not be lost unseen."""
        lost = jnp.where(jnp.any((slots < 0) & (weights > 0)), jnp.nan, 0)
        return jnp.where(slots.ravel() == jnp.arange(self._slots)[:, None], weights.ravel(), 0).sum(axis=1) + lost

    def _start(self, inputs: dict[Node, PyTree]) -> tuple[_Moves, list[PyTree], list[PyTree], dict[str, jax.Array]]:
        """The first values as moves from nowhere, the slots' states, the plain state, and any first sites' density."""
        chain, model = self.chain, self.chain.model
        seen = [name for name in model.observed if name not in model.row_sites]
        densities = [model.arrays[name][0] for name in [*(each.name for each in chain.firsts), *seen]]
        if late := [each for each in model.behind(densities) if each.axis is not None]:
            raise refusal(late[0].name, "a site without rows reads it", "Observe those rows in the scan too.")

        def one(firsts: list[PyTree]) -> PyTree:
            known = inputs | {model.noise[each.name]: value for each, value in zip(chain.firsts, firsts, strict=True)}
            return sum(evaluate(densities, known), jnp.zeros(())), *chain.start(known, [])

        log_weights, hidden, plain = jax.vmap(one, out_axes=(0, 0, None), axis_size=self._starts)(self._firsts)
        if self._by_last_value:
            slots = jnp.arange(self._starts)
            hidden = [each[np.arange(self._slots) % self._starts] for each in hidden]
        else:
            slots = jax.vmap(self._slot_of, axis_size=self._starts)(hidden)
            hidden = _every_value(chain.hidden, self._counts)
        first = {"+".join(seen): jax.nn.logsumexp(log_weights)} if seen else {}
        return _Moves(jax.nn.softmax(log_weights), slots), hidden, plain, first

    def _moved(self, known: Mapping[Node, PyTree], hidden: list[PyTree], fresh: list[PyTree]) -> PyTree:
        """The chance of these values of the row's latents, the signal, and the next state."""
        chain = self.chain
        known = {**known, **dict(zip([*chain.hidden, *chain.fresh], [*hidden, *fresh], strict=True))}
        log_chance = jnp.zeros(())
        for part in chain.chosen:
            own = part.site.one_row(evaluate(part.arrays, known)).unmasked_log_density()
            alike = -part.columns * math.log(chain.model.latents[part.name].choices)
            log_chance += jnp.where(chain.exists(part, known), own, alike)
        return jnp.exp(log_chance), evaluate(self.observation.signal, known), evaluate(chain.next_hidden, known)

    def _scanned(self, inputs: dict[Node, PyTree]) -> tuple[_Moves, PyTree, dict[str, jax.Array]]:
        chain = self.chain
        constants = chain.recursion.constants(inputs)
        start, hidden, plain, first = self._start(inputs)

        def step(constants: PyTree, carry: PyTree, row: PyTree) -> PyTree:
            (weights, hidden, plain), (tables, values) = carry, row
            known = chain.known(constants, plain, tables)
            for_values = jax.vmap(lambda *given: self._moved(known, *given), (None, 0))
            chances, signals, following = jax.vmap(for_values, (0, None), axis_size=self._slots)(hidden, self._fresh)
            joint = weights[:, None] * chances
            context = self.observation.context_at(chain, known)
            if self._signal_remembers:
                forecast = Forecast(joint.ravel(), [each.reshape(-1, *each.shape[2:]) for each in signals], context)
            else:
                forecast = Forecast(joint.sum(axis=0), [each[0] for each in signals], context)
            log_density, ratios = self._likelihood(forecast, values)
            joint *= ratios.reshape(-1, self._values)
            if self._by_last_value:
                slots = jnp.broadcast_to(jnp.arange(self._values), joint.shape)
                weights, hidden = joint.sum(axis=0), [each[0] for each in following]
            else:
                slots = jax.vmap(jax.vmap(self._slot_of, axis_size=self._values), axis_size=self._slots)(following)
                weights = self._into_slots(joint, slots)
            return (weights, hidden, evaluate(chain.next_plain, known)), (log_density, (forecast, _Moves(joint, slots)))

        rows = chain.recursion.tables(inputs, chain.steps), chain.values(inputs)
        return start, fused_scan(step, constants, (self._into_slots(*start), hidden, plain), rows), first

    def _likelihood(self, forecast: Forecast, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The row's log density, and each component's density over that."""
        log_terms = jax.vmap(lambda signal: self.observation.log_density(signal, forecast.context, values))(
            forecast.signals
        )
        # A component that cannot occur must not set the scale, or all the others might underflow.
        peak = jax.lax.stop_gradient(jnp.where(forecast.weights > 0, log_terms, -jnp.inf).max())
        terms = jnp.exp(jnp.minimum(log_terms - peak, 1))
        total = (forecast.weights * terms).sum()
        return jnp.log(total) + peak, terms / total

    def run(self, inputs: dict[Node, PyTree]) -> tuple[Forecast, jax.Array, dict[str, jax.Array]]:
        _, (log_densities, (forecasts, _)), first = self._scanned(inputs)
        return forecasts, log_densities, first

    def log_density(self, forecast: Forecast, values: jax.Array) -> jax.Array:
        return self._likelihood(forecast, values)[0]

    def mean(self, forecast: Forecast) -> jax.Array:
        def centres(signal: list[PyTree]) -> jax.Array:
            found = []
            for place in range(len(self.chain.observed)):
                site = self.observation.site(place, signal, forecast.context)
                if (centre := centre_of(site.site["fn"])) is None:
                    raise NotImplementedError
                found.append(site.table(centre)[0])
            return jnp.concatenate(found)

        return forecast.weights @ jax.vmap(centres)(forecast.signals)

    def sample(self, forecast: Forecast, key: jax.Array) -> jax.Array:
        first, *keys = jax.random.split(key, 1 + len(self.chain.observed))
        component = jax.random.categorical(first, jnp.log(forecast.weights))
        signal = [each[component] for each in forecast.signals]
        sites = (self.observation.site(place, signal, forecast.context) for place in range(len(keys)))
        return jnp.concatenate([site.drawn(own)[0] for site, own in zip(sites, keys, strict=True)])

    def smoothed(self, inputs: dict[Node, PyTree], key: jax.Array) -> dict[str, jax.Array]:
        """By sampling backwards."""
        chain = self.chain
        start, (_, (_, moves)), _ = self._scanned(inputs)
        uniforms = jax.random.uniform(key, (chain.steps + 1,))

        def chosen(moves: _Moves, slot: PyTree, uniform: PyTree) -> jax.Array:
            """One of the moves that lead to the slot, or of all if that is −1."""
            running = jnp.cumsum(jnp.where((slot < 0) | (moves.slots == slot), moves.weights, 0))
            return jnp.argmax(running > uniform * running[-1])

        def backward(slot: PyTree, step: PyTree) -> PyTree:
            return jnp.divmod(chosen(step[0], slot, step[1]), self._values)

        slot, values = jax.lax.scan(backward, jnp.array(-1), (moves, uniforms[1:]), reverse=True)
        first = chosen(start, slot, uniforms[0])
        found = {each.name: jnp.asarray(table)[first] for each, table in zip(chain.firsts, self._firsts, strict=True)}
        for latent, source, table in zip(chain.drawn, chain.recursion.sources, self._fresh, strict=True):
            rows = jnp.asarray(table)[values[-source.length :]].squeeze(1 + source.axis)
            found[latent.name] = jnp.moveaxis(rows, 0, source.axis)
        return found
