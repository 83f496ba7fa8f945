"""The `attrs` commands, which read and change typed attributes."""

from typing import Annotated, Any

import typer

from zarrbase.cli import options, output

app = typer.Typer(help="Read and change a node's typed attributes.", no_args_is_help=True)

Path = Annotated[str, typer.Argument(metavar="PATH", help="An array or group.")]
Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
def get(
    path: Path,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    as_of: options.AsOf = None,
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Print one attribute, or all, as JSON with the types beside the values."""
    from zarrbase.values.typed import Attributes

    attributes = options.connect(url).attrs(path, as_of=as_of, branch=branch)
    if name is None:
        flat = Attributes.of(attributes.asdict())
        shown: dict[str, Any] = {"attributes": flat.plain, "types": flat.types}
    else:
        flat = Attributes.of({name: attributes[name]})
        shown = {"value": flat.plain[name], "type": flat.types.get(name)}
    output.print_json(shown, indent=2)


@app.command("set", context_settings={"ignore_unknown_options": True})  # For a value such as -1.
def set_attribute(
    path: Path,
    name: Name,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="JSON or plain text.")],
    type_: Annotated[
        str,
        typer.Option(
            "--type",
            metavar="TYPE",
            help="Such as float32, string, bytes or 'datetime64[ns]'; or a type as JSON.",
        ),
    ] = "",
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Set one attribute."""
    from zarrbase.values import text_input

    if value.startswith("--"):
        raise typer.BadParameter(f"there is no option {value}; for text, write '\"{value}\"'")
    options.connect(url).attrs(path, branch=branch).update(
        text_input.parse(name, value, type_).values()
    )


@app.command()
def delete(path: Path, name: Name, branch: options.Branch = None, url: options.Url = None) -> None:
    """Remove one attribute."""
    del options.connect(url).attrs(path, branch=branch)[name]
