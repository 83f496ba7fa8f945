"""Installs the package as users would, with the oldest and the newest libraries, and tests it."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.support.programs import Zarrbase  # noqa: E402

NEWEST_PYTHON = "3.15"
EXTRAS = "xarray,hdf5,tiff,parquet,oidc"
NEIGHBOURS = ["numba", "scanpy", "ome-zarr", "spatialdata", "icechunk"]
TEST_TOOLS = ["pytest", "pytest-asyncio", "pytest-xdist", "hypothesis", "httpx", "psutil"]
TEST_TOOLS += ["beautifulsoup4", "dask"]
ECOSYSTEM = ["ome-zarr", "ngff-zarr", "anndata", "tensorstore", "nbclient", "ipykernel"]
# Between them, these use every library.
SHORT_SUITE = [
    *("values", "extensions/test_vlen.py", "cli/test_commands.py", "server/test_api.py", "sheets"),
    *("client/curation/test_schemas.py::test_our_data_types", "client/test_displays.py"),
    *("server/web/test_curation.py", "client/urls/test_urls.py"),
    "server/web/test_dataset_pages.py::test_a_thumbnail_is_kept_until_its_dataset_changes[sqlite]",
    "server/web/test_pages.py::test_html_stays_text_on_every_page",
]


def uv(*arguments, given=""):
    """Run uv without the project's pinned versions."""
    command = ["uv", "--quiet", "--no-config", *map(str, arguments)]
    return subprocess.check_output(command, cwd=ROOT, input=given, text=True)


def resolve(*options, given=""):
    """The version of each package that uv would install."""
    plain = ["--no-header", "--no-annotate", "--python", sys.executable]
    lines = uv("pip", "compile", *plain, *options, given=given).splitlines()
    return dict(line.split("==") for line in lines if "==" in line)


def check_neighbours(wheel):
    """zarrbase must fit into what each of them installs, and what all of them do together."""
    for names in (*NEIGHBOURS, "\n".join(NEIGHBOURS)):
        installed = [f"{name}=={version}" for name, version in resolve("-", given=names).items()]
        resolve("-", given="\n".join([*installed, f"zarrbase[{EXTRAS}] @ {wheel.as_uri()}"]))
    print(f"zarrbase changes no version that {', '.join(NEIGHBOURS)} would install")


def lowest_versions(file):
    """Write them to a file, and check that each stated bound is among them."""
    found = resolve("pyproject.toml", "--all-extras", "--resolution=lowest-direct")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    stated = str([project["dependencies"], project["optional-dependencies"]])
    for name, bound in re.findall(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", stated):
        assert found[name] == bound, f"the oldest {name} that can be installed is {found[name]}"
    file.write_text("".join(f"{name}=={version}\n" for name, version in found.items()))
    return file


def serve_and_test(folder, python, package, extras, options, tests, tools=()):
    """Serve from a plain install, and then add the extras and run the short suite."""
    uv("venv", "--no-project", "--python", python, venv := folder / "venv")
    install = ["pip", "install", "--python", venv, *options]
    uv(*install, f"zarrbase @ {package}")
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    with Zarrbase(folder, token=None, program=[venv / "bin/zarrbase"]) as server:
        run_example = [venv / "bin/python", "-c", example]
        subprocess.run(run_example, check=True, cwd=folder, env=server.environment)
    uv(*install, f"zarrbase[{extras}] @ {package}", *TEST_TOOLS, *tools)
    # Old libraries use what their own dependencies have since deprecated.
    quiet = ["-Wignore::DeprecationWarning", "-Wignore:numpy.ndarray size"] if options else []
    run_tests(folder, tests, *quiet)
    print(f"{package} serves and passes on {python}")


def check_ecosystem(folder, wheel):
    """Use the package through the newest releases of other libraries."""
    uv("venv", "--no-project", "--python", sys.executable, venv := folder / "venv")
    uv(
        "pip",
        "install",
        "--python",
        venv,
        f"zarrbase[xarray] @ {wheel.as_uri()}",
        *TEST_TOOLS,
        *ECOSYSTEM,
    )
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, "zarrita"], check=True)
    run_tests(folder, ["ecosystem/test_libraries.py"], ZARRBASE_ZARRITA=str(folder))


def run_tests(folder, tests, *options, **variables):
    pytest = [folder / "venv/bin/pytest", "-qn0", "-pno:cacheprovider", f"--basetemp={folder}/t"]
    command = [*pytest, *options, *(f"tests/{name}" for name in tests)]
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | variables)


with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
    scratch, git = Path(name), f"git+{ROOT.as_uri()}"
    newest = pool.submit(
        serve_and_test, scratch / "newest", NEWEST_PYTHON, git, "xarray", [], SHORT_SUITE
    )
    uv("build", "--python", sys.executable, "--out-dir", scratch / "dist")
    [wheel] = scratch.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {entry.partition("/")[0] for entry in archive.namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"zarrbase"}, tops
    others = pool.submit(check_ecosystem, scratch / "ecosystem", wheel)
    check_neighbours(wheel)
    lowest = ["--constraints", lowest_versions(scratch / "lowest.txt")]
    # h5py, which these need, has no build for the newest Python.
    tests = [*SHORT_SUITE, "transfer/test_hdf5.py", "client/test_xarray.py"]
    tests += ["transfer/test_import.py", "server/test_presigned.py"]
    tests += ["transfer/linking/test_references.py::test_kerchunks_parquet"]
    tests += ["transfer/linking/test_images.py::test_an_imagej_hyperstack"]
    tests += ["client/test_datasets.py::test_calendars_packing_and_other_names"]
    folder, tools = scratch / "lowest", ["ome-zarr-models"]
    serve_and_test(folder, sys.executable, wheel.as_uri(), EXTRAS, lowest, tests, tools)
    newest.result()
    others.result()
