"""The work of `stores`, with every contender's server 20 ms away from the client.

zarrbase's database and chunk directory stay beside its server. It has no bucket here, since large
chunks would go straight to that, past the relay.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.stores import ARRAY_JOBS, compare
from benchmarks.support import contenders, works
from benchmarks.support.contenders import POSTGRES, SQLITE
from tests.support.programs import Program, free_port, wait_until

TARGETS = {
    "open and walk 211 nodes": 3,
    "open and walk 5,000 nodes": 3,
    "to_zarr of 20 variables": 2,
    "to_zarr of 200 variables": 2,
}


class Relay(Program):
    def __init__(self, folder, port):
        own, script = free_port(), Path(__file__).parent / "support" / "relay.py"
        self.url = f"http://127.0.0.1:{own}"
        self.launch([sys.executable, "-P", script, own, port, 0.02], folder / f"relay{port}.log")
        wait_until(self.log.read_text, self.process, self.log)


def run(folder, postgres, s3, rounds):
    jobs = {
        **ARRAY_JOBS,
        "climate": lambda: works.climate(40, 5),
        "walk few": lambda: works.walking(10, 20),
        "walk many": lambda: works.walking(1, 4998),
        "attribute": lambda: works.editing(5),
        "variables few": lambda: works.dataset(20),
        "variables many": lambda: works.dataset(200),
    }
    with ExitStack() as exits:
        everyone = contenders.peers(s3, exits.enter_context(Relay(folder, s3.port)).url, folder)
        for name in (POSTGRES, SQLITE):
            server = exits.enter_context(contenders.start_server(name, folder, postgres, s3))
            relay = exits.enter_context(Relay(folder, server.port))
            everyone[name] = contenders.ours(relay.url, server.token)
        return compare(everyone, jobs, rounds, TARGETS)
