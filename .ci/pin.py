"""Rewrites the tested versions at the end of pyproject.toml. Run it after changing a dependency.

Versions that are pinned already stay, unless they are named: `python .ci/pin.py zarr uvicorn`.
"""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"
SETTING = "constraint-dependencies = ["


def write(pins):
    start = PROJECT.read_text().partition(SETTING)[0]
    lines = textwrap.wrap(" ".join(f'"{pin}",' for pin in pins), 96, break_on_hyphens=False)
    PROJECT.write_text(f"{start}{SETTING}\n{''.join(f'    {line}\n' for line in lines)}]\n")


pinned = tomllib.loads(PROJECT.read_text())["tool"]["uv"]["constraint-dependencies"]
write(pin for pin in pinned if pin.partition("==")[0] not in sys.argv[1:])
export = "uv export --upgrade --no-hashes --no-emit-project --no-annotate --no-header"
try:
    found = subprocess.check_output(export.split(), cwd=PROJECT.parent, text=True)
    pinned = [line.split()[0] for line in found.splitlines()]
finally:
    write(pinned)
