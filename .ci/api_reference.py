"""Writes docs/reference/python-api.md from the docstrings. A test fails while it is out of date."""

import dataclasses
import inspect
import pkgutil
from annotationlib import Format
from functools import cached_property
from pathlib import Path

import zarrbase

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "python-api.md"
START = """# Python API

This page is generated from the docstrings, which `help()` shows too. The
[tutorial](../tutorial.md) shows these calls at work. Where a method has a twin whose name ends in
`_async`, the method blocks and its twin is a coroutine.
"""
# The classes that calls return, and that a program has no need to import.
RESULTS = {
    "client.search": "Results Page Facet",
    "client.events": "Event Change Chunks",
    "client.catalog": "Restored",
    "client.annotations": "Annotated",
    "errors": "SchemaFinding",
    "formats.wire.curation": "FolderSchema Quota UserUsage",
    "conventions.interface": "Convention Subject Extent",
    "client.watch": "Watch",
    "client.transaction.context": "Transaction",
    "client.transport.folders": "Usage",
    "extensions.json_values": "JsonValues",
    "transfer.report": "Report Note ArrayPlan",
    "formats.wire.reports": "Tag Branch Conflict Deletion Displaced OpenTransaction Purged "
    "Collected Hold Checked Damage Linked Materialized Repointed",
    "formats.wire.accounts": "Identity Person Team Grant LinkGrant Token "
    "Access ProviderAccount AuditEntry",
}
INTERNAL = {
    *(
        "Store.at",
        "Store.on",
        "Store.follow",
        "Store.codec_pipeline",
        "Event.of",
        "QueryError.at",
        "ZarrbaseError.to_json",
    ),
    *("ZarrbaseError.from_json", "Report.note", "Report.add", "Report.leave_out", "Report.whole"),
    *("Catalog.history_json", "Store.endpoint", "Change.of", "Watch.from_now", "Watch.next_json"),
    "Branches.diff_json",
}


def signature(name, function, skip=0):
    found = inspect.signature(function, annotation_format=Format.STRING)
    plain = [p.replace(annotation=p.empty) for p in found.parameters.values()][skip:]
    text = f"{name}{found.replace(parameters=plain, return_annotation=found.empty)}"
    is_silent = found.return_annotation in (found.empty, "None") or inspect.isclass(function)
    return text if is_silent else f"{text} -> {found.return_annotation}"


def members(kind):
    """The documented members that zarrbase adds, without the coroutine twins of blocking ones."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("zarrbase")]
    inherited = {name for base in kind.__mro__ if base not in own for name in vars(base)}
    for base in own[:1] if issubclass(kind, Exception) else own:
        for name, member in vars(base).items():
            is_twin = name.endswith("_async") and hasattr(kind, name.removesuffix("_async"))
            if (
                name[0] == "_"
                or name in inherited
                or is_twin
                or f"{base.__name__}.{name}" in INTERNAL
            ):
                continue
            if isinstance(member, property | cached_property) and member.__doc__:
                yield f"**`{name}`**", inspect.getdoc(member)
            elif inspect.isfunction(member) and member.__doc__:
                yield f"**`{signature(name, member, skip=1)}`**", inspect.getdoc(member)


def entry(name, thing):
    yield f"### {name}"
    if inspect.isfunction(thing) or name in ("Store", "VlenCodec"):
        yield f"`zarrbase.{signature(name, thing)}`"
    assert thing.__doc__, f"{name} needs a docstring"
    yield inspect.getdoc(thing)
    if dataclasses.is_dataclass(thing) and name != "VlenCodec":
        names = [f"`{field.name}`" for field in dataclasses.fields(thing) if field.name[0] != "_"]
        yield f"Fields: {', '.join(names)}."
    for heading, text in members(thing) if inspect.isclass(thing) else ():
        yield f"{heading}\\\n{text}"


def page():
    public = {name: getattr(zarrbase, name) for name in zarrbase.__all__}
    functions = {name: thing for name, thing in public.items() if inspect.isfunction(thing)}
    errors = {name: thing for name, thing in public.items() if name.endswith("Error")}
    sections = {
        "Functions": {"connect": zarrbase.connect} | functions,
        "Classes": {n: public[n] for n in sorted(public.keys() - functions.keys() - errors.keys())},
        "Results": {
            name: pkgutil.resolve_name(f"zarrbase.{module}:{name}")
            for module, names in RESULTS.items()
            for name in names.split()
        },
        "Errors": errors,
    }
    parts = [START.strip()]
    for title, things in sections.items():
        parts += [f"## {title}", *(part for item in things.items() for part in entry(*item))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
