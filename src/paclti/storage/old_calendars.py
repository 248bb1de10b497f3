"""The calendar of format 3, which both certificates and pickled monitors hold."""

from datetime import timedelta, timezone

import pandas as pd

from paclti.common.kinds import Json
from paclti.data.clock import DAY, MONTH


def preprocessing_from_format_3(old: Json) -> Json:
    """Its calendar counted from the wall clock's time at a fixed offset, and knew months only by their length."""
    if (calendar := old["calendar"]) is None:
        return old | {"clock": None}
    step = calendar["step"]
    ahead = calendar.get("zone")
    zone = calendar.get("zone_name") or (None if ahead is None else str(timezone(timedelta(seconds=ahead))))
    is_monthly = calendar["dated"] and round(step / MONTH) and abs(step / MONTH - round(step / MONTH)) < 0.05
    clock = calendar | {
        "origin": calendar["origin"] - (ahead or 0),
        "zone": zone,
        "counts": not calendar["dated"] and step == 1 and old["sample_time"] != 1,
        "by_wall": calendar["dated"] and bool(calendar.get("slots") or step > 0.9 * DAY),
    }
    if is_monthly:
        first = pd.Timestamp(calendar["origin"], unit="s")
        offset = "ME" if first.is_month_end else "MS" if first.is_month_start else None
        clock |= {"months": round(step / MONTH), "step": round(step / MONTH) * MONTH, "exact_step": 0, "offset": offset}
    return old | {"clock": clock}
