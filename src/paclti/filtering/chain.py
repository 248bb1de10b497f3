"""A model with latents for each row, as one step from a row to the next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.filtering.latents import Latent, Run, Survey, WithNoise, sites_of, time_axis
from paclti.inference.loss_model import bare
from paclti.stepping.graph import Equation, Node, evaluate, reached, reached_in_loop, sources_of, traced
from paclti.stepping.recursion import Recursion
from paclti.stepping.row_sites import RowSite
from paclti.stepping.rules import NoStepError, SeriesGraph
from paclti.stepping.sites import ByRow, is_observed, log_density_of, whole_shape

BY_ROWS = "Observe y row by row, as in numpyro.sample('y', Normal(mean, scale), obs=y)."
_STEPWISE = (
    "A row may depend on the state only through operations on single rows, slices, concatenation, cumsum and scan. "
    "Write it with those, and leave rows out with a mask or with NaN."
)


def refusal(site: str, cause: str, remedy: str) -> InputError:
    return InputError(f"The site {site!r} has a latent for each row, which cannot be summed out: {cause}. {remedy}")


class Traced:
    """The model as a graph from its parameters and its latents' noise to its sites. Nothing is computed."""

    def __init__(self, run: Run, survey: Survey) -> None:
        self.survey = survey
        self.latents = {each.name: each for each in survey.latents}
        self.row_sites: dict[str, RowSite] = {}
        self.observed: list[str] = []
        self._factors: set[str] = set()
        self._scaled: set[str] = set()
        self._run = run
        noise = {each.name: jax.ShapeDtypeStruct(each.shape, each.dtype) for each in survey.latents}
        (self.parameters, self.noise), self.arrays = traced(self._sites, survey.parameters, noise)
        moved = reached(jax.tree.leaves(self.arrays), self.noise.values())
        # The sites that go with the latents.
        self.dependent = {name for name, own in self.arrays.items() if moved.intersection(own)} | set(self.latents)
        self.observed = [name for name in self.observed if name in self.dependent]
        for name in self.dependent:
            self._require_filterable(name, moved)

    def _sites(self, parameters: Mapping[str, PyTree], noise: Mapping[str, PyTree]) -> dict[str, list[PyTree]]:
        """The arrays of each site that has rows, the log density of any other, and each deterministic value."""
        run = WithNoise(handlers.seed(self._run, 0), self.survey.latents, noise)
        found = {}
        for name, site in sites_of(handlers.substitute(run, data=dict(parameters))).items():
            if site["type"] == "deterministic":
                found[name] = jax.tree.leaves(site["value"])
            if site["type"] != "sample":
                continue
            latent = self.latents.get(name)
            axis = latent.axis if latent else time_axis(site)
            self.observed += [name] * is_observed(site)
            if isinstance(bare(site["fn"]), dist.Unit):
                self._factors.add(name)
            elif site["scale"] is not None:
                self._scaled.add(name)
            is_long = axis is not None and (latent or 2 * whole_shape(site)[axis] > self.survey.rows)
            if axis is not None and is_long and name not in self._factors:
                self.row_sites[name], found[name] = RowSite.taken_apart(site, axis)
            else:
                found[name] = [log_density_of(site)]
        return found

    def behind(self, nodes: Sequence[Node]) -> list[Latent]:
        """The latents that these depend on."""
        return [each for name, each in self.latents.items() if reached(nodes, [self.noise[name]]).intersection(nodes)]

    def _require_filterable(self, name: str, moved: set[Node]) -> None:
        culprit = next(iter(self.behind(self.arrays[name])), self.latents.get(name))
        assert culprit
        if name in self._factors:
            raise refusal(
                culprit.name, f"the factor {name!r} reads it, and gives no distribution for each row", BY_ROWS
            )
        if name in self.survey.parameters:
            remedy = "If that site is a forecast, leave it out: a certificate forecasts by itself."
            raise refusal(culprit.name, f"the prior of the site {name!r} reads it", remedy)
        if name in self._scaled:
            raise refusal(culprit.name, f"the site {name!r} is scaled or subsampled", "Leave handlers.scale out.")
        if name in self.observed and name in self.row_sites:
            site = self.row_sites[name]
            if self.arrays[name][0] in moved:
                raise refusal(culprit.name, f"what the site {name!r} observes is computed from it", BY_ROWS)
            if site.axis >= len(site.shape) - site.event_dim:
                raise refusal(culprit.name, f"the site {name!r} observes all rows as one event", BY_ROWS)


class Part(NamedTuple):
    """One site in a step."""

    name: str
    site: RowSite
    shift: int  # at step t it has its row t + shift
    arrays: list[Node]  # as in `RowSite`

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape

    @property
    def columns(self) -> int:
        return math.prod(self.row_shape)


class Chain:
    """The recursion's state has a hidden part, which depends on the latents, and a plain one, which does not."""

    def __init__(self, model: Traced) -> None:
        self.model = model
        observed = [name for name in model.observed if name in model.row_sites]
        self.latents = _needed(model)
        self.is_finite = bool(self.latents[0].choices)
        drawn = [each.name for each in self.latents if each.choices and each.axis is not None]
        if short := [name for name in model.observed if name not in observed and not self.is_finite]:
            raise refusal(self.latents[0].name, f"the site {short[0]!r} observes only a few of its rows", BY_ROWS)
        self.rows = max((model.row_sites[name].length for name in observed), default=0)
        shifts = {name: model.row_sites[name].length - self.rows for name in [*observed, *drawn]}
        self.firsts = [each for each in self.latents if each.axis is None]
        self.recursion = recursion = self._recursion(shifts)
        by_node = {model.noise[each.name]: each for each in self.latents}
        self.drawn = [by_node[each.node] for each in recursion.sources]
        self.with_heads = [by_node[each.node] for each in recursion.read_at_start]
        self.steps = self.rows - recursion.first

        def examples(parameters: PyTree) -> tuple[PyTree, ...]:
            inputs = self.inputs(parameters) | {model.noise[each.name]: each.zeros for each in self.firsts}
            tables = [each[0] for each in recursion.tables(inputs, self.steps)]
            fresh = [jnp.zeros(each.row.shape, each.row.dtype) for each in recursion.sources]
            return recursion.constants(inputs), recursion.start(inputs, self.no_heads), tables, fresh

        shapes = jax.eval_shape(examples, model.survey.parameters)
        (self.constants, before, self.tables, self.fresh), (after, outputs) = traced(recursion.step, *shapes)
        self._step = before.step
        remaining = iter(outputs)
        parts = [
            Part(name, model.row_sites[name], shift, [next(remaining) for _ in model.arrays[name]])
            for name, shift in shifts.items()
        ]
        self.observed, self.chosen = parts[: len(observed)], parts[len(observed) :]
        carried = list(zip(jax.tree.leaves(after), jax.tree.leaves(before), strict=True))
        self.ends = [*(following for following, _ in carried), *outputs]
        uncertain = {
            node for node, is_early in zip(jax.tree.leaves(before), recursion.starts_early, strict=True) if is_early
        }
        self.random = reached_in_loop(self.ends, {*uncertain, *self.fresh}, carried)
        self._is_hidden = [node in self.random for _, node in carried]
        self.hidden, self.plain = self._split([node for _, node in carried])
        self.next_hidden, self.next_plain = self._split([node for node, _ in carried])
        self._exponents = [None if self.is_finite else _exponent_of(each) for each in self.next_hidden]
        for place, exponent in enumerate(self._exponents):
            if exponent:
                self._carry_logarithm(place, exponent)

    def _carry_logarithm(self, place: int, exponent: Equation) -> None:
        """For a state that is positive, as a LogNormal one is. A Gaussian over the state itself would reach below 0."""
        positive = self.hidden[place]
        logarithm = Node.like(positive)
        positive.equation = replace(exponent, inputs=[logarithm], outputs=[positive], order=-1 - place)
        self.hidden[place], self.next_hidden[place] = logarithm, exponent.inputs[0]
        self.random.add(logarithm)

    def _recursion(self, shifts: Mapping[str, int]) -> Recursion:
        model = self.model
        sources = {model.noise[each.name]: each.axis for each in self.latents if each.axis is not None}
        try:
            wanted = [node for name in shifts for node in model.arrays[name]]
            graph = SeriesGraph(wanted, sources, is_strict=True, early=[model.noise[each.name] for each in self.firsts])
            outputs = [
                operand
                for name, shift in shifts.items()
                for operand in model.row_sites[name].operands(graph, model.arrays[name], shift)
            ]
            recursion = Recursion(graph, outputs, draws_sources=True)
        except NoStepError as error:
            culprit = (model.behind([error.operand]) or self.latents)[0]
            raise refusal(culprit.name, f"it goes through {error.operation}, which mixes its rows", _STEPWISE) from None
        for source in recursion.sources if self.is_finite else ():
            name = next(name for name, node in model.noise.items() if node is source.node)
            if recursion.leads[source] != shifts[name] or recursion.read_at_start:
                raise refusal(name, "a row reads a later value of it, or its first values are read apart", _STEPWISE)
        return recursion

    def _split(self, leaves: Sequence[PyTree]) -> tuple[list[PyTree], list[PyTree]]:
        pairs = list(zip(leaves, self._is_hidden, strict=True))
        return [leaf for leaf, is_hidden in pairs if is_hidden], [leaf for leaf, is_hidden in pairs if not is_hidden]

    @property
    def no_heads(self) -> list[jax.Array]:
        return [
            jax.lax.slice_in_dim(each.zeros, 0, self.recursion.head, axis=each.axis or 0) for each in self.with_heads
        ]

    def inputs(self, parameters: Mapping[str, PyTree]) -> dict[Node, PyTree]:
        nodes = self.model.parameters
        values = jax.tree.leaves({name: parameters[name] for name in nodes})
        return {
            node: jnp.asarray(value, node.dtype) for node, value in zip(jax.tree.leaves(nodes), values, strict=True)
        }

    def start(self, inputs: Mapping[Node, PyTree], heads: Sequence[PyTree]) -> tuple[list[PyTree], list[PyTree]]:
        """The hidden part of the first state, and the plain one."""
        hidden, plain = self._split(jax.tree.leaves(self.recursion.start(inputs, heads)))
        pairs = zip(hidden, self._exponents, strict=True)
        return [jnp.log(each) if exponent else each for each, exponent in pairs], plain

    def exists(self, part: Part, known: Mapping[Node, PyTree]) -> PyTree:
        """Whether the site has a row at this step."""
        return True if self.recursion.first + part.shift >= 0 else known[self._step] + part.shift >= 0

    def values(self, inputs: Mapping[Node, PyTree]) -> jax.Array:
        """(step, column): what all the sites observe. Where one has no row yet, its first stands in."""
        tables = []
        wholes = evaluate([self.model.arrays[each.name][0] for each in self.observed], inputs)
        for part, whole in zip(self.observed, wholes, strict=True):
            rows = jnp.moveaxis(whole, part.site.axis, 0).reshape(part.site.length, -1)
            missing = self.steps - len(rows)
            tables.append(jnp.concatenate([rows[:1].repeat(missing, 0), rows]) if missing else rows)
        return jnp.concatenate(tables, axis=1) if len(tables) > 1 else tables[0]

    def known(
        self, constants: Sequence[PyTree], plain: Sequence[PyTree], tables: Sequence[PyTree]
    ) -> dict[Node, PyTree]:
        """All the inputs of a step that do not depend on the latents."""
        return dict(zip([*self.constants, *self.plain, *self.tables], [*constants, *plain, *tables], strict=True))


def _exponent_of(node: Node) -> Equation | None:
    """The `exp` that gives this node, if one does."""
    while node.equation and node.equation.name == "convert_element_type":
        node = node.equation.inputs[0]
    return node.equation if node.equation and node.equation.name == "exp" else None


def _needed(model: Traced) -> list[Latent]:
    """The latents that some observed site depends on. They must all be Gaussian, or all finite."""
    found = model.behind([node for name in model.observed for node in model.arrays[name]])
    while True:  # a finite latent's own distribution counts too
        further = model.behind([node for each in found if each.choices for node in model.arrays[each.name]])
        if not (new := [each for each in further if each not in found]):
            break
        found += new
    for each in found:
        if not (each.is_gaussian or each.choices):
            remedy = "Give it Normal noise, or a Categorical or Bernoulli law. Heavy tails may go in what is observed."
            raise refusal(each.name, f"it is {each.law}, and neither Gaussian nor finite", remedy)
        if bool(each.choices) != bool(found[0].choices):
            remedy = "Keep one of the two, and make the other a parameter."
            raise refusal(each.name, f"of it and {found[0].name!r}, one is finite and one is not", remedy)
    return found


@dataclass(frozen=True, eq=False)
class Observation:
    """The distributions of one row's observed sites, as a function of a `signal` that depends on the latents.

    The context is all else that they depend on, and ends with whether each site has this row.
    """

    parts: list[Part]
    signals: list[list[Node]]  # for each site
    context: list[Node]

    @classmethod
    def of(cls, chain: Chain, signals: list[list[Node]]) -> "Observation":
        context = set()
        for part, signal in zip(chain.observed, signals, strict=True):
            plain = sources_of(part.arrays[1:], signal) - chain.random
            context |= sources_of(part.arrays[1:], {*signal, *plain}) & plain
        varying = [node for node in context if node.constant is None]
        return cls(chain.observed, signals, sorted(varying, key=lambda node: node.order))

    @property
    def signal(self) -> list[Node]:
        """Of all sites in turn."""
        return [node for each in self.signals for node in each]

    def context_at(self, chain: Chain, known: Mapping[Node, PyTree]) -> list[PyTree]:
        return [*evaluate(self.context, known), jnp.array([chain.exists(part, known) for part in self.parts])]

    @property
    def columns(self) -> int:
        return sum(part.columns for part in self.parts)

    def columns_of(self, place: int) -> slice:
        first = sum(part.columns for part in self.parts[:place])
        return slice(first, first + self.parts[place].columns)

    def site(self, place: int, signal: Sequence[PyTree], context: Sequence[PyTree], values: PyTree = None) -> ByRow:
        """`values` are those of all columns. A missing one is replaced by some value that the site could have."""
        part = self.parts[place]
        first = sum(map(len, self.signals[:place]))
        known = dict(zip(self.signals[place], signal[first:], strict=False))
        known |= zip(self.context, context, strict=False)
        own = part.arrays[0].zeros if values is None else values[self.columns_of(place)].reshape(part.row_shape)
        row = part.site.one_row([own.astype(part.arrays[0].dtype), *evaluate(part.arrays[1:], known)])
        if jnp.issubdtype(own.dtype, jnp.floating):
            possible = bare(row.site["fn"]).support.feasible_like(jnp.zeros_like(own))
            row.site["value"] = jnp.where(jnp.isnan(own), possible, own).astype(part.arrays[0].dtype)
        return row

    def counted(self, context: Sequence[PyTree]) -> jax.Array:
        """(column,): false where a site has no row yet, or masks it."""
        signal = [node.zeros for node in self.signal]
        places = range(len(self.parts))
        return jnp.concatenate([self.site(each, signal, context).counted()[0] & context[-1][each] for each in places])

    def terms(self, place: int, signal: Sequence[PyTree], context: Sequence[PyTree], values: PyTree) -> jax.Array:
        """One site's log densities, with 0 for what is missing."""
        terms = self.site(place, signal, context, values).terms()[0]
        is_missing = jnp.isnan(values[self.columns_of(place)]).reshape(len(terms), -1).any(axis=1)
        return jnp.where(is_missing | ~context[-1][place], 0, terms)

    def log_density(self, signal: Sequence[PyTree], context: Sequence[PyTree], values: PyTree) -> jax.Array:
        return jnp.sum(jnp.concatenate([self.terms(each, signal, context, values) for each in range(len(self.parts))]))
