"""The manual's `python` and `sh` examples run, and its tables leave nothing out."""

import re
import runpy
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import httpx
import pytest
import typer

from tests.support.commands import quick_command
from tests.support.programs import Zarrbase
from zarrbase import cli, errors, limits

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-eo", "pipefail", "-c"]}


def examples(page, language):
    return "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


def scripts(page):
    """A page's Python is one script, and its shell another. The tutorial's blocks take turns."""
    if page.name == "tutorial.md":
        return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, examples(page, language)) for language in RUNNERS]


def text_of(name):
    return next(page for page in PAGES if page.stem == name).read_text()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p, "(?:python|sh)")], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, tmp_path_factory, is_full):
    quick = tmp_path_factory.mktemp("bin")
    with (
        Zarrbase(tmp_path, "--link-root", tmp_path) as server,
        nullcontext() if is_full else quick_command(quick),
    ):
        environment = server.environment | {
            "ZARRBASE_URL": server.url,
            "ZARRBASE_TOKEN": server.token,
        }
        environment["PATH"] = f"{quick}:{Path(sys.executable).parent}:{environment['PATH']}"
        runners = RUNNERS if is_full else RUNNERS | {"python": [quick / "zarrbase", "--python"]}
        for language, script in scripts(page):
            done = subprocess.run(
                [*runners[language], script],
                cwd=tmp_path,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / file if file else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_python_reference_has_the_docstrings():
    page = runpy.run_path(ROOT / ".ci" / "api_reference.py")["page"]()
    assert text_of("python-api") == page, "run `uv run python .ci/api_reference.py`"


def test_every_error_code_and_limit_is_listed():
    reference = text_of("commands-and-limits")
    for kind in errors._BY_CODE.values():
        assert re.search(rf"\| `{kind.code}` \|( {kind.status})? \|", reference), kind
    for name, value in vars(limits).items():
        if name.isupper() and name != "MIB":
            spellings = [f"{value:,}", f"{value / 2**20:g} MiB", f"{value / 2**30:g} GiB"]
            assert any(f"| {spelling} " in reference for spelling in spellings), name


def test_every_command_and_setting_is_listed():
    commands = typer.main.get_command(cli.app).commands
    for name, command in commands.items():
        for inner in getattr(command, "commands", [""]):
            assert f"`zarrbase {name} {inner}".strip() in text_of("commands-and-limits")
    for option in commands["serve"].params:
        assert f"| `{option.opts[0]}` |" in text_of("operations")
        assert option.envvar == f"ZARRBASE_{option.name.upper()}"


def test_every_route_is_listed(shared_servers):
    spec = httpx.get(
        shared_servers("sqlite", "directory").url + "/openapi.json", trust_env=False
    ).json()
    for route in spec["paths"]:
        assert route.removeprefix("/api/v1").replace("/zarr/{key}", "/zarr/<key>") in text_of(
            "http"
        )
