"""Certificates of several posteriors for the same data, prior and λ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from paclti import registry, values
from paclti.api.certificate import Certificate
from paclti.api.entrance import problem_of, takes_settings
from paclti.errors import InputError
from paclti.results.verdict import summarise
from paclti.route.fitting import Fitted, fit
from paclti.views import bound_plots, html, text
from paclti.views.comparison import Compared


class Comparison(Mapping[str, Certificate]):
    """A certificate for "nuts" and for each guide, by name. Print it for the table."""

    def __init__(self, fitted: dict[str, Fitted]) -> None:
        self._rows = {name: Compared(summarise(each.trace), each.seconds) for name, each in fitted.items()}
        self._certificates = {name: Certificate(each.trace, self._rows[name].summary) for name, each in fitted.items()}
        self._traces = {name: each.trace for name, each in fitted.items()}

    def __getitem__(self, name: str) -> Certificate:
        return self._certificates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._certificates)

    def __len__(self) -> int:
        return len(self._certificates)

    def to_dict(self) -> dict[str, Any]:
        """{"posteriors": {name: that certificate's dict, with its `seconds`}}."""
        return {
            "posteriors": {name: each.to_dict() | {"seconds": self._rows[name].seconds} for name, each in self.items()}
        }

    def plot(self, axes: Any = None) -> Any:
        """Sampled against variational: the spread of the loss, and the bounds. Takes and returns two axes."""
        losses = {name: trace.groups["posterior"]["loss"].values for name, trace in self._traces.items()}
        return bound_plots.comparison({name: row.summary for name, row in self._rows.items()}, losses, axes)

    def __repr__(self) -> str:
        return text.comparison(self._rows)

    def _repr_html_(self) -> str:
        return html.comparison(self._rows)


@takes_settings
def compare(
    y: Any, x: Any = None, *, guides: Sequence[str] | str = tuple(registry.GUIDES), **settings: Any
) -> Comparison:
    """Fit the same data, prior and λ by NUTS and by each of `guides`. The rest is as in `certify`."""
    named = [guides] if isinstance(guides, str) else list(guides)
    for name in named:
        values.choice("Each guide", name, ("nuts", *registry.GUIDES))
    if "method" in settings or settings.get("prior") is not None:
        raise InputError("compare takes no method and no prior of your own. Name the guides with `guides`.")
    methods = list(dict.fromkeys(["nuts", *named]))
    # Checked as for a guide, so that the guides' own settings are accepted.
    problem = problem_of(y, x, settings | {"method": "full"})
    return Comparison(dict(zip(methods, fit(problem, methods), strict=True)))
