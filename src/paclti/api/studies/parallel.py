"""Many independent fits, one after another or on any `concurrent.futures` executor."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def as_finished(
    work: Callable[[Item], Result], items: Sequence[Item], executor: Executor | None
) -> Iterator[tuple[Item, Result | Exception]]:
    """Each item with its result, or with what went wrong, so that one failure costs no other result."""
    if executor is None:
        for item in items:
            try:
                yield item, work(item)
            except Exception as error:
                yield item, error
        return
    pending = {}
    try:
        for item in items:
            try:
                pending[executor.submit(work, item)] = item
            except RuntimeError as error:  # a worker has died already
                yield item, error
        for future in as_completed(pending):
            try:
                outcome: Result | Exception = future.result()
            except Exception as error:
                outcome = error
            yield pending.pop(future), outcome
    finally:
        for future in pending:
            future.cancel()
