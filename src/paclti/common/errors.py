"""What paclti raises and what it warns of."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class PacltiError(Exception):
    """A computation that could not be finished. The message says why and what to try."""


class InputError(PacltiError, ValueError):
    """Bad data or settings. The message gives the cause, what was expected and the remedy."""


class Notice(NamedTuple):
    """A warning on a certificate: a stable `code` for programs and a `message` for people.

    Examples
    --------
    >>> codes = [each.code for each in cert.warnings]
    """

    code: str
    message: str


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def not_linear() -> InputError:
    return InputError(
        "This certificate's model is not linear, so it has no matrices and no plant. Use its predict, forecast, "
        "validate and monitor."
    )


def seen_before(label: str) -> InputError:
    return InputError(
        f"{label} was fitted to rows that it is to be scored on, so it errs too little there. Give rows that came "
        "after its record."
    )
