"""Installs a wheel built from the sdist, and the last commit by its git URL, and uses each."""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.support.programs import Zarrbase  # noqa: E402

NEWEST_PYTHON = "3.15"  # The tests run on an older one, since h5py has no build for this.


def uv(*arguments):
    subprocess.run(["uv", "--quiet", *map(str, arguments)], check=True, cwd=ROOT)


def serve_and_round_trip(requirement, folder, version):
    uv("venv", "--python", version, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", requirement)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    with Zarrbase(folder, token=None, program=[folder / "venv/bin/zarrbase"]) as server:
        python = [folder / "venv/bin/python", "-c", example]
        subprocess.run(python, check=True, cwd=folder, env=server.environment)
    print(f"{requirement} serves on {version}, and runs the README's example")


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    uv("build", "--out-dir", scratch / "dist")
    [wheel] = scratch.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {entry.partition("/")[0] for entry in archive.namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"zarrbase"}, tops
    serve_and_round_trip(wheel, scratch / "wheel", sys.executable)
    serve_and_round_trip(f"git+{ROOT.as_uri()}", scratch / "git", NEWEST_PYTHON)
