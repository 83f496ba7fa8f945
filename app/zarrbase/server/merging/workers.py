"""The worker processes that decode and merge chunks."""

from concurrent.futures.process import BrokenProcessPool
from functools import partial

from anyio import from_thread

from zarrbase import limits
from zarrbase.errors import LimitError
from zarrbase.formats import labels
from zarrbase.formats.wire.cell_merges import CellJob, MergedCells
from zarrbase.server import confinement
from zarrbase.server.process_pool import ProcessPool

_PROCESSES, _IDLE_SECONDS = 2, 600


class MergeWorkers:
    """A pool of processes that starts with the first chunk that both sides of a merge changed."""

    def __init__(self) -> None:
        prepare = partial(confinement.confine, "zarrbase.server.merging.chunks")
        self._pool = ProcessPool(_PROCESSES, prepare, _IDLE_SECONDS)

    def __call__(self, job: CellJob) -> MergedCells:
        """Merge a chunk. Call it on the thread of a route."""
        try:
            return from_thread.run(self._pool.run, _merge, job)
        except BrokenProcessPool:
            raise LimitError(
                "decoding a chunk that both sides changed crashed, or took over "
                f"{limits.MERGED_CHUNK_SECONDS} seconds; nothing was changed"
            ) from None

    def close(self) -> None:
        self._pool.close()


def _merge(job: CellJob) -> MergedCells:
    from zarrbase.server.merging import chunks

    try:
        with confinement.time_limit(limits.MERGED_CHUNK_SECONDS):
            return chunks.merge(job)
    except MemoryError:
        return MergedCells(problem="it needs too much memory")
    except Exception as error:
        reason = labels.cut(str(error) or type(error).__name__, 200)
        return MergedCells(problem=f"the server cannot decode it ({reason})")
