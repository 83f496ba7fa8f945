"""The work of `stores`, with every contender's server 20 ms away from the client.

zarrbase's database and chunk storage stay beside its server. No chunk here is so large that it
would go straight to the bucket, past the relay.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import contenders, works
from benchmarks.contenders import POSTGRES
from benchmarks.stores import OURS, compare
from tests.support.programs import Program, free_port, wait_until

TARGETS = {
    "open and walk 211 nodes": {POSTGRES: 3},
    "open and walk 5,000 nodes": {POSTGRES: 3},
    "to_zarr of 20 variables": {POSTGRES: 2},
    "to_zarr of 200 variables": {POSTGRES: 2},
}


class Relay(Program):
    def __init__(self, folder, port):
        own, script = free_port(), Path(__file__).with_name("relay.py")
        self.url = f"http://127.0.0.1:{own}"
        self.launch([sys.executable, "-P", script, own, port, 0.02], folder / f"relay{port}.log")
        wait_until(self.log.read_text, self.process, self.log)


def run(folder, postgres, s3, rounds):
    jobs = [
        works.chunks("500 x 4 KiB", 500, 4 << 10),
        works.chunks("100 x 512 KiB", 100, 512 << 10),
        works.walking(10, 20),
        works.walking(1, 4998),
        works.editing(5),
        works.dataset(20),
        works.dataset(200),
    ]
    with ExitStack() as exits:
        everyone = contenders.on_s3(s3, exits.enter_context(Relay(folder, s3.port)).url)
        for name in OURS:
            server = exits.enter_context(contenders.start_server(name, folder, postgres, s3))
            relay = exits.enter_context(Relay(folder, server.port))
            everyone[name] = contenders.ours(relay.url, server.token)
        return compare(everyone, jobs, rounds, TARGETS)
