"""Waiting between attempts at a write that another writer has beaten."""

import asyncio
import random

_FIRST_SECONDS, _MOST_SECONDS = 0.002, 0.25
_chance = random.SystemRandom()  # Forked workers must not pause alike.


async def pause(attempt: int) -> None:
    """Before the attempt of this number, counted from 0. The first two do not wait."""
    if attempt > 1:
        longest = min(_FIRST_SECONDS * 2 ** min(attempt - 1, 10), _MOST_SECONDS)
        await asyncio.sleep(_chance.uniform(0, longest))
