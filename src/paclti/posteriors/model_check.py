"""A file holds no code. It holds a few rows and a model's errors on them, by which that model is known again."""

import numpy as np
import xarray as xr

from paclti.common.errors import InputError
from paclti.core.predictors import Predictors
from paclti.data.record import Record
from paclti.inference.traces import group

_ROWS = 200


def model_check(draws: Predictors, record: Record) -> xr.Dataset:
    rows = max(record.origin.dataset.segments, key=len)[: 2 * draws.rows_to_start + _ROWS]
    errors = draws.select(np.s_[:1, :1]).errors(rows, 0)[0]
    return group({"rows": (("row", "channel"), rows), "errors": (("row", "output"), errors)})


def require_same_model(draws: Predictors, check: xr.Dataset) -> None:
    other = InputError(
        "This is not the certificate's model: it predicts otherwise. Give that one, with any model_kwargs."
    )
    try:
        errors = draws.select(np.s_[:1, :1]).errors(check["rows"].values, 0)[0]
    except Exception as error:  # the user's code may raise anything
        raise other from error
    if not np.allclose(errors, check["errors"].values, rtol=1e-4, atol=1e-6 * np.abs(check["rows"].values).max()):
        raise other
