"""The commands `log`, `tag`, `tags` and `untag`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from zarrbase.cli import options, output
from zarrbase.formats import labels

Name = Annotated[str, Argument(metavar="NAME", help="Such as paper-v1.")]
_LONGEST_VALUE = 120


def log(
    path: options.AnyPath = "",
    limit: Annotated[int, Option("--limit", "-n", min=0, help="Events to show; 0 for all.")] = 50,
    json: Annotated[bool, Option("--json", help="Print each event as a line of JSON.")] = False,
    url: options.Url = None,
) -> None:
    """Show who changed what, the latest first."""
    events = options.connect(url).history_json(path, limit + 1 if limit else None)
    count = 0
    for count, event in enumerate(events, 1):
        if limit and count > limit:
            print(f"The latest {limit} are shown; see --limit.", file=sys.stderr)
        elif json:
            output.print_json(event)
        else:
            print(*map(output.shown, _lines(event)), sep="\n")
    if not count:
        print(f"The history has nothing at {output.shown(path) or '/'}.", file=sys.stderr)


def tag(
    path: options.Folder,
    name: Name,
    as_of: options.AsOf = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Name the present or a past version of a folder, and keep it until it is untagged."""
    made = options.connect(url).tag(path, name, as_of=as_of, message=message)
    print(output.shown(f"{made.name} is {made.path or '/'} in revision {made.revision}."))


def tags(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List the tags on a folder, above it and under it."""
    rows = [
        (t.path or "/", t.name, t.revision, output.time_text(t.time), t.author, t.message or "")
        for t in options.connect(url).tags(path)
    ]
    output.print_rows(["path", "tag", "revision", "made", "author", "message"], rows, "No tags.")


def untag(path: options.Folder, name: Name, url: options.Url = None) -> None:
    """Remove a tag. Old versions that only this tag kept can then expire."""
    options.connect(url).untag(path, name)


def _lines(event: dict[str, Any]) -> Iterator[str]:
    first, last, action = event["before"] + 1, event["revision"], event["action"]
    parts = [f"{first}-{last}" if first < last else str(last), output.time_text(event["time"])]
    parts.append(event["author"])
    if action != "write":
        target = "a hidden folder" if event["path"] is None else event["path"] or "/"
        source = f"{event['source']} to " if event["source"] else ""
        past = "" if event["as_of"] is None else f", as of revision {event['as_of']}"
        parts.append(f"{action} {source}{target}{past}")
    yield "  ".join([*parts, f'"{event["message"]}"'] if event["message"] else parts)
    if action in ("move", "copy"):
        return
    for change in event["changes"]:
        yield f"    {change['path'] or '/'}: {_change(change)}"
    if event["has_more"]:
        yield "    and more; give a narrower path to see them"
    if chunks := event["chunks"]:
        done = [f"{chunks[verb]:,} {verb}" for verb in ("written", "deleted") if chunks[verb]]
        size = f" ({labels.size_text(chunks['bytes'])})" if chunks["written"] else ""
        yield f"    {chunks['path'] or '/'}: chunks: {', '.join(done)}{size}"


def _change(change: dict[str, Any]) -> str:
    old, new, name = _value(change["old"]), _value(change["new"]), change["attribute"]
    if change["kind"] == "resized":
        return f"resized from {old} to {new}"
    if name is None:
        return str(change["kind"])
    return f"{name}: {old} -> {new}" if change["old"] else f"{name} = {new}"


def _value(shown: dict[str, Any] | None) -> str:
    from zarrbase.query.result_fields import as_printed
    from zarrbase.values.typed import Attributes

    if shown is None:
        return "(removed)"
    if "omitted" in shown:
        return f"({labels.size_text(shown['omitted'])})"
    types = {"": shown["type"]} if shown.get("type") else {}
    printed = as_printed(Attributes({"": shown["value"]}, types))[""]
    text = labels.cut(json.dumps(printed, ensure_ascii=False), _LONGEST_VALUE)
    name = (shown.get("type") or {}).get("data_type")
    name = name["name"] if isinstance(name, dict) else name
    return f"{text} ({name})" if name else text
