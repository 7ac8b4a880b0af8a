"""Bounds the client calls that can wait for ever once a broker has gone.

A call that is left behind can do no more than a paused worker's could, and is fenced as that is.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from streampca.kafka.client import RetriableError

T = TypeVar("T")


def transaction_seconds(timeout_ms: str | int) -> float:
    """After this a transaction has expired, and there is nothing to wait for."""
    return int(timeout_ms) / 1000 + 1


def in_background(call: Callable[..., T], *arguments: object) -> Future[T]:
    """Starts a call on a thread that the process does not wait for."""

    def run() -> None:
        try:
            outcome.set_result(call(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    outcome = Future[T]()
    threading.Thread(target=run, daemon=True).start()
    return outcome


def within(seconds: float, call: Callable[..., object], *arguments: object) -> None:
    try:
        in_background(call, *arguments).result(seconds)
    except TimeoutError:
        raise RetriableError("the broker did not answer in time") from None
