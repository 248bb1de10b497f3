"""What `Certificate.validate` returns."""

from dataclasses import dataclass

from paclti.bounds.skill import Skill
from paclti.results.verdict import lead
from paclti.views import text, wording


@dataclass(frozen=True, repr=False)
class Validation:
    """The averaged predictor's error on new data, `steps` ahead, beside the certificate's bound.

    `alarm_row` is None, or the row of y, from 0 and counted through all experiments, at which the monitor's alarm came.
    `skill` is None, or the `Skill` over the model that was given as `against`; for a dict of models, a dict.

    Examples
    --------
    >>> is_fine = cert.validate(y, x).within_bound
    """

    loss: float
    standard_error: float
    rows: int
    bound: float
    alarm_row: int | None = None
    steps: int = 1
    skill: Skill | dict[str, Skill] | None = None

    @property
    def within_bound(self) -> bool:
        return self.loss <= self.bound

    def __repr__(self) -> str:
        comparison = wording.beside_bound(self.loss, self.standard_error, self.bound, self.alarm_row, self.steps)
        named = {"the other model": self.skill} if isinstance(self.skill, Skill) else self.skill or {}
        rivals = [f"Ours {lead(skill, name)}." for name, skill in named.items()]
        return text.wrapped(" ".join([f"On {self.rows:,} new rows {comparison}", *rivals]))
