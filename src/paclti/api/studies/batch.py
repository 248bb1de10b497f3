"""A certificate for each of many files."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paclti.api.certificate import Certificate
from paclti.api.entrance import certify, takes_keywords, takes_settings
from paclti.api.studies.parallel import as_finished
from paclti.common.errors import InputError, PacltiError
from paclti.common.kinds import Json, Keywords
from paclti.common.output import FilePath, check_writable, protecting
from paclti.common.progress import Progress
from paclti.common.rounding import number, upward
from paclti.data.readers.files import read_data
from paclti.data.readers.request import READING_KEYWORDS, Columns, Reading
from paclti.linear.stated_files import settings_of
from paclti.views import text


def _certify_file(reading: Keywords, settings: Keywords, path: Path) -> Certificate:
    return certify(read_data(path, **reading), **settings)


@takes_settings
@takes_keywords(Reading, READING_KEYWORDS)
def certify_files(
    files: Sequence[FilePath],
    *,
    outputs: Columns,
    inputs: Columns = (),
    out_dir: FilePath | None = None,
    **settings: Any,
) -> dict[str, Json]:
    """Certify each of `files` on its own, on the `executor` if one is given.

    Parameters
    ----------
    files
        One record each.
    outputs, inputs
        As in `read_data`.
    out_dir
        A folder in which each certificate is saved as soon as it is finished.
    settings
        As in `certify`, and those of `read_data` that say how to read.
    Returns
    -------
    dict
        For each file, its certificate's dict. A file that failed has {"error": message}, and does not stop the others.

    Examples
    --------
    >>> found = paclti.certify_files(["a.csv", "b.csv"], outputs="level", order="auto")  # doctest: +SKIP
    """
    reading = {name: settings.pop(name) for name in READING_KEYWORDS if name in settings}
    Reading(**reading)  # refuses bad ones once, and not for each file
    checked = settings_of(settings)
    paths = {Path(file).resolve(): str(file) for file in files}
    saved = {path: Path(out_dir) / f"{path.stem}.nc" for path in paths} if out_dir is not None else {}
    if len(set(saved.values())) < len(saved):
        raise InputError("Two files have the same name, so one certificate would overwrite the other. Rename one.")
    for target in saved.values():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {out_dir}: {error.strerror}. Give another.") from None
        with protecting(paths):
            check_writable(target)
    reading |= {"outputs": outputs, "inputs": inputs}
    alone = settings | {"generator": checked.generator, "limits": checked.limits, "executor": None, "progress": False}
    results: dict[Path, Json] = {}
    with Progress(checked.progress).stage(f"Certifying {len(paths)} files", len(paths)) as tick:
        for path, outcome in as_finished(
            functools.partial(_certify_file, reading, alone), list(paths), checked.executor
        ):
            if isinstance(outcome, Exception):
                results[path] = {
                    "error": str(outcome) if isinstance(outcome, PacltiError) else f"The fit failed: {outcome!r}"
                }
            else:
                if saved:
                    outcome.save(saved[path])
                results[path] = outcome.to_dict()
            tick(1)
    return {name: results[path] for path, name in paths.items()}


def table(results: dict[str, Json]) -> str:
    """The result of `certify_files`, as text."""
    rows = [["file", "measured error", "bound", "variance", "warnings"]]
    for name, result in results.items():
        if "error" in result:
            rows.append([name, "-", "-", "-", f"FAILED: {result['error']}"])
            continue
        notes = [] if result["reliable"] else ["DO NOT RELY ON IT"]
        notes += [warning["code"] for warning in result["warnings"]]
        bound = upward(result["bounds"][result["bound"]]["value"])
        rows.append(
            [name, number(result["empirical_loss"]), bound, number(result["output_variance"]), ", ".join(notes)]
        )
    return text.table(rows)
