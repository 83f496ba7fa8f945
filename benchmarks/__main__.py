"""`uv run --group benchmarks python -m benchmarks`. Exits with 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.support.programs import S3, Postgres

SUITES = [
    "stores",
    "distance",
    "urls",
    "serving",
    "attributes",
    "search",
    "datasets",
    "curation",
    "history",
    "branches",
    "transfer",
    "linking",
    "extensions",
    "sharing",
    "pages",
    "growth",
    "bounds",
    "capacity",
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", choices=SUITES, help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not (Postgres.find() and S3.find()):
        sys.exit("The benchmarks need Postgres (initdb) and MinIO (minio) on the PATH.")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    missed = []
    for name in arguments.suites or SUITES:
        with (
            tempfile.TemporaryDirectory() as folder,
            Postgres() as postgres,
            S3(Path(folder) / "s3") as s3,
        ):
            print(f"\n## {name}\n", flush=True)
            suite = import_module(f"benchmarks.{name}")
            missed += suite.run(Path(folder), postgres, s3, arguments.rounds)
    print(
        "\n" + "\n".join(f"Missed: {line}" for line in missed)
        if missed
        else "\nEvery target is met."
    )
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
