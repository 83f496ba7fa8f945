"""The vlen codec against zarr's own vlen-utf8, through zarr on a MemoryStore."""

import numpy as np
import zarr

import zarrbase
from benchmarks.support.timing import Timings, print_row

OWN, OURS = "vlen-utf8", "zarrs.vlen"
COUNT, CHUNK = 1_000_000, 100_000


def run(folder, postgres, s3, rounds):
    chance, timings = np.random.default_rng(0), Timings()
    short = np.array(
        [f"sample-{n}{'é' * (n % 5 == 0)}" for n in chance.integers(0, 10**6, COUNT).tolist()], "T"
    )
    varied = np.array(["word " * n for n in chance.geometric(0.05, CHUNK)], "T")
    targets = {}
    for sheet in [Timings(), *[timings] * rounds]:
        for label, data, target in (
            ("a million short strings", short, 1),
            ("100,000 of up to 1 KB", varied, None),
        ):
            for name, serializer in ((OWN, "auto"), (OURS, zarrbase.VlenCodec())):
                options = {"chunks": (CHUNK,), "compressors": None, "serializer": serializer}
                array = zarr.create_array({}, shape=data.shape, dtype=str, **options)
                with sheet.measure(f"write {label}", name):
                    array[:] = data
                with sheet.measure(f"read {label}", name):
                    result = array[:]
                np.testing.assert_array_equal(result, data)
                places = chance.integers(0, len(data), 50).tolist()
                with sheet.measure(f"read one of {label}", name, per=len(places)):
                    found = [array[place] for place in places]
                assert found == data[places].tolist()
            targets |= {
                f"write {label}": target,
                f"read {label}": target,
                f"read one of {label}": target and 5,
            }
    timings.print_medians()
    print_row("Times as fast as vlen-utf8", OURS)
    print_row("---", "---")
    for row, target in targets.items():
        print_row(row, timings.ratio(row, OURS, [OWN], target))
    return timings.missed
