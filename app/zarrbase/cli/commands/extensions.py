"""The `extensions` command, which lists the known data types and codecs."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from zarrbase.cli import output
from zarrbase.errors import NotFoundError

_SECTIONS = ("data_types", "data type", "codecs"), ("codecs", "codec", "data types")


def extensions(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="One data type or codec.")] = None,
    json: Annotated[bool, Option("--json", help="Print the API's JSON.")] = False,
) -> None:
    """Show which data type goes with which codec, and where each is specified."""
    from zarrbase.formats.metadata import codec_pairs

    table = asdict(codec_pairs.table())
    found = {
        kind: [entry for entry in entries if name in (None, entry["name"])]
        for kind, entries in table.items()
    }
    if not any(found.values()):
        names = [e["name"] for entries in table.values() for e in entries]
        near = ", ".join(known for known in dict.fromkeys(names) if str(name) in known)
        rest = f"similar names are {near}" if near else "arrays that use it are stored unchecked"
        raise NotFoundError(f"{name!r} is not a known data type or codec; {rest}")
    if json:
        output.print_json(found, indent=2)
        return
    for kind, subject, partners in _SECTIONS:
        rows = [
            (e["name"], e["standing"], e["specification"], ", ".join(e["goes_with"]))
            for e in found[kind]
        ]
        if rows:
            output.print_table([subject, "standing", "specified in", partners], rows)
            print()
