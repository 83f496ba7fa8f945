"""Randomised exponential backoff for a write that conflicted with another writer."""

import asyncio
import random

_FIRST_SECONDS, _MAX_SECONDS = 0.002, 0.25
_random = random.SystemRandom()  # Forked workers must not share a random sequence.


async def pause(attempt: int) -> None:
    """Wait before the attempt of this number, counted from 0. The first two do not wait."""
    if attempt > 1:
        longest = min(_FIRST_SECONDS * 2 ** min(attempt - 1, 10), _MAX_SECONDS)
        await asyncio.sleep(_random.uniform(0, longest))
