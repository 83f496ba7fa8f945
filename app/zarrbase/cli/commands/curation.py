"""The commands `annotate`, `validate`, `schema` and `quota`."""

import json
import sys
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from zarrbase.cli import changes, options, output
from zarrbase.errors import InvalidError
from zarrbase.formats import labels

schemas = typer.Typer(help="Hold a folder's datasets to a JSON Schema.", no_args_is_help=True)
quotas = typer.Typer(help="Limit the size of a folder.", no_args_is_help=True)

Input = Annotated[typer.FileBinaryRead, Argument(metavar="FILE", help="Or - for standard input.")]


def annotate(
    file: Input,
    key: Annotated[str, Option(metavar="COLUMN", help="path, or an attribute.")] = "path",
    under: Annotated[str, Option(metavar="PATH", help="Look only at and below this path.")] = "",
    dry_run: options.DryRun = False,
    type_: Annotated[
        list[str] | None,
        Option("--type", metavar="COLUMN=TYPE", help="Such as id=string or T=float32; repeatable."),
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None,
    dates: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option(help="The order of day, month and year.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="A sheet of an Excel file.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as shift_jis.")] = None,
    branch: options.Branch = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Set attributes from a CSV, TSV or Excel file, with a row for each node."""
    from zarrbase.sheets.table import types_in

    done = options.connect(url).annotate(
        file,
        key=key,
        under=under,
        dry_run=dry_run,
        types=types_in(type_ or []),
        decimal=decimal,
        dates=dates,
        sheet=sheet,
        encoding=encoding,
        message=message,
        branch=branch,
    )
    for change in done.changes_json if dry_run else ():
        print(labels.shown(changes.line_of(change)))
    print(*map(labels.shown, repr(done).splitlines()), sep="\n")


def validate(
    path: options.AnyPath = "", branch: options.Branch = None, url: options.Url = None
) -> None:
    """List what the datasets under a path fail of their schemas, and exit with 1 if any does."""
    lab = options.connect(url, "" if branch else path)
    if found := lab.validate(path, branch=branch):
        rows = [(one.path or "/", one.field, one.cause) for one in found]
        output.print_table(["dataset", "field", "cause"], rows)
        print(
            f"{labels.counted(len({one.path for one in found}), 'dataset')} invalid.",
            file=sys.stderr,
        )
        raise typer.Exit(1)
    print("Every dataset is valid." if lab.schemas(path) else "No schema applies here.")


@schemas.command("set")
def set_schema(
    path: options.Folder,
    file: Input,
    query: Annotated[str, Option(help="Cover only the datasets that match.")] = "",
    enforce: Annotated[bool, Option("--enforce", help="Refuse what would be invalid.")] = False,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Give a folder the JSON Schema in a file, in place of any that it has."""
    try:
        schema = json.load(file)
    except ValueError as error:
        raise InvalidError(f"{file.name} is not JSON: {error}") from None
    lab = options.connect(url)
    revision = lab.set_schema(
        options.named(path), schema, query=query, enforce=enforce, message=message
    )
    invalid = labels.counted(lab.search("@valid = false", under=path).count(), "dataset")
    print(f"Set in revision {revision}. `zarrbase validate` would list {invalid}.")


@schemas.command("get")
def get_schema(path: options.Folder, url: options.Url = None) -> None:
    """Print a folder's own schema."""
    own = [one for one in options.connect(url).schemas(path) if one.path == path.strip("/")]
    if not own:
        raise InvalidError(f"{path} has no schema of its own; see `zarrbase schema list`")
    output.print_json(own[0].schema, indent=2)


@schemas.command("list")
def list_schemas(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List the schemas on a path, above it and under it."""
    rows = [
        (one.path or "/", "yes" if one.enforce else "no", one.query, one.schema.get("title", ""))
        for one in options.connect(url).schemas(path)
    ]
    output.print_rows(["path", "enforced", "query", "title"], rows, "There are no schemas.")


@schemas.command("remove")
def remove_schema(
    path: options.Folder, message: options.Message = None, url: options.Url = None
) -> None:
    """Remove a folder's schema."""
    options.connect(url).remove_schema(options.named(path), message=message)


@quotas.command("set")
def set_quota(
    path: options.Folder,
    size: Annotated[str, Argument(metavar="SIZE", help="Such as 500GB or 2TiB.")],
    url: options.Url = None,
) -> None:
    """Limit a folder's size. Its history and linked files do not count."""
    options.connect(url).set_quota(options.named(path), size)
    list_quotas(path, url)


@quotas.command("list")
def list_quotas(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List the quotas on a path, above it and under it."""
    rows = [
        (
            q.path or "/",
            labels.size_text(q.bytes),
            "" if q.used is None else labels.size_text(q.used),
        )
        for q in options.connect(url).quotas(path)
    ]
    output.print_rows(["path", "quota", "used"], rows, "There are no quotas.")


@quotas.command("remove")
def remove_quota(path: options.Folder, url: options.Url = None) -> None:
    """Remove a folder's quota."""
    options.connect(url).remove_quota(options.named(path))
