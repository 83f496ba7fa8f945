"""Searching 100,000 nodes as a user with 50 grants, beside an admin."""

import zarrbase
from benchmarks.search import BESIDE_TILED, IN_A_RUN, OURS_ALONE, SMALL, load, ours, settle
from benchmarks.support import contenders
from benchmarks.support.contenders import POSTGRES, SQLITE
from benchmarks.support.timing import Timings, print_row

QUERIES = {row: {"query": query} for row, (query, _) in BESIDE_TILED.items()} | OURS_ALONE
QUERIES["first 100 of all"] = {"limit": 100}
SHARED = [f"run{n}" for n in range(0, SMALL // IN_A_RUN, 20)]


def run(folder, postgres, s3, rounds):
    timings = Timings()
    for name in (POSTGRES, SQLITE):
        with contenders.start_server(name, folder, postgres) as server:
            lab = zarrbase.connect(server.url, server.token)
            load(Timings(), name, lab, range(SMALL))
            settle(*filter(None, [server.database_url]))
            lab.create_user("ana")
            for path in SHARED:
                lab.grant("ana", path, "read")
            labs = {"admin": lab, "user": zarrbase.connect(lab.url, lab.create_token("ana"))}
            for row, asked in QUERIES.items():
                found = ours(labs["user"], **asked)()
                assert all(path.partition("/")[0] in SHARED for path in found), row
                if "limit" not in asked:
                    everything = ours(lab, **asked)()
                    assert list(found) == [p for p in everything if p.partition("/")[0] in SHARED]
                for who, caller in [*labs.items()] * rounds:
                    with timings.measure(row, f"{name}, {who}", per=10):
                        for _ in range(10):
                            ours(caller, **asked)()
    timings.print_medians()
    print_row("The user's time over the admin's", POSTGRES, SQLITE)
    print_row(*["---"] * 3)
    for row in QUERIES:
        pairs = (((row, f"{name}, user"), (row, f"{name}, admin")) for name in (POSTGRES, SQLITE))
        print_row(row, *(timings.cost(*pair, 2) for pair in pairs))
    return timings.missed
