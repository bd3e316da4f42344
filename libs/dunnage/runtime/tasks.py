"""Runs tasks side by side, and makes sure that they end."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

_INSIST_SECONDS = 1


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancels until they have ended: `wait_for`, which the NATS client uses, can swallow one cancellation."""
    running, interrupted = list(tasks), False
    while running := [task for task in running if not task.done()]:
        for task in running:
            task.cancel()
        try:
            await asyncio.wait(running, timeout=_INSIST_SECONDS)
        except asyncio.CancelledError:
            interrupted = True
    if interrupted:
        raise asyncio.CancelledError


async def race(*work: Awaitable[Any]) -> None:
    """Until the first of them ends. The others are cancelled, and an exception of any is raised."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        try:
            await cancel_all(tasks)
        finally:
            errors = [error for task in tasks if not task.cancelled() and (error := task.exception())]
    if errors:
        raise errors[0]
