"""Certificates of several posteriors for the same data, prior and λ."""

from collections.abc import Iterator, Mapping
from typing import Any

from paclti.views import text
from paclti.workflow.certificate import Certificate


class Comparison(Mapping[str, Certificate]):
    """A certificate for "nuts" and for each guide, by name. Print it for the table."""

    def __init__(self, certificates: dict[str, Certificate], seconds: dict[str, float]) -> None:
        self._certificates, self._seconds = certificates, seconds

    def __getitem__(self, name: str) -> Certificate:
        return self._certificates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._certificates)

    def __len__(self) -> int:
        return len(self._certificates)

    def to_dict(self) -> dict[str, Any]:
        """{"posteriors": {name: that certificate's dict, with its `seconds`}}."""
        return {"posteriors": {name: each.to_dict() | {"seconds": self._seconds[name]} for name, each in self.items()}}

    def plot(self, axes: Any = None) -> Any:
        """Sampled against variational: the spread of the loss, and the bounds. Takes and returns two axes."""
        from paclti.views.bound_plots import comparison

        losses = {name: each.trace["posterior"]["loss"].values for name, each in self.items()}
        return comparison(self.to_dict()["posteriors"], losses, axes)

    def __repr__(self) -> str:
        return text.comparison(self.to_dict()["posteriors"])

    def _repr_html_(self) -> str:
        from paclti.views import html

        return html.comparison(self.to_dict()["posteriors"])
