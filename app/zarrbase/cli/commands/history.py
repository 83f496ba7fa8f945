"""The commands `log`, `diff`, `revert`, `watch`, `tag`, `tags` and `untag`."""

import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from zarrbase.cli import changes, options, output
from zarrbase.formats import labels

Name = Annotated[str, Argument(metavar="NAME", help="Such as paper-v1.")]
Json = Annotated[bool, Option("--json", help="Print each change as a line of JSON.")]


def log(
    path: options.AnyPath = "",
    limit: Annotated[int, Option("--limit", "-n", min=0, help="Events to show; 0 for all.")] = 50,
    json: Annotated[bool, Option("--json", help="Print each event as a line of JSON.")] = False,
    branch: options.Branch = None,
    url: options.Url = None,
) -> None:
    """Show who changed what, the latest first."""
    events = options.connect(url).history_json(path, limit + 1 if limit else None, branch)
    count = 0
    for count, event in enumerate(events, 1):
        if limit and count > limit:
            print(f"The latest {limit} are shown; see --limit.", file=sys.stderr)
        elif json:
            output.print_json(event)
        else:
            print(*map(labels.shown, _lines(event)), sep="\n")
    if not count:
        print(f"The history has nothing at {labels.shown(path) or '/'}.", file=sys.stderr)


def diff(
    path: options.Folder,
    old: Annotated[str | None, Argument(metavar="[OLD]", help="A tag, revision or time.")] = None,
    new: Annotated[str | None, Argument(metavar="[NEW]", help="Default: the present.")] = None,
    branch: options.Branch = None,
    json: Json = False,
    url: options.Url = None,
) -> None:
    """Show what differs between two versions, or with --branch between a branch and its base."""
    found = options.connect(url).diff_json(path, old, new, branch)
    for change in found:
        output.print_json(change) if json else print(labels.shown(changes.line_of(change)))
    if not found:
        print(f"Nothing differs at {labels.shown(path) or '/'}.", file=sys.stderr)


def revert(
    path: options.Folder,
    event: Annotated[str, Argument(metavar="EVENT", help="As `log PATH` shows it: 17, or 12-17.")],
    branch: options.Branch = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Undo one event of the history, and keep everything that was done since."""
    if not (found := re.fullmatch(r"(?:([1-9][0-9]{0,17})-)?([0-9]{1,18})", event)):
        raise BadParameter(f"give the event's revisions as `log` shows them, not {event!r}")
    before = int(found[1]) - 1 if found[1] else None
    revision = options.connect(url).revert_revisions(path, before, int(found[2]), branch, message)
    print(f"Reverted in revision {revision}.")


def watch(
    path: options.AnyPath = "",
    after: Annotated[
        str | None, Option(metavar="CURSOR", help="A revision or a cursor. Default: now.")
    ] = None,
    timeout: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="End after this long with no change.")
    ] = None,
    branch: options.Branch = None,
    json: Json = False,
    url: options.Url = None,
) -> None:
    """Print each change under a path as it is made."""
    feed = options.connect(url).watch(path, after=after, branch=branch, timeout=timeout)
    for change in iter(feed.next_json, None):
        parts = change["revision"], output.time_text(change["time"]), change["author"]
        line = "  ".join(map(str, [*parts, changes.line_of(change)]))
        output.print_json(change) if json else print(labels.shown(line))
        sys.stdout.flush()


def tag(
    path: options.Folder,
    name: Name,
    as_of: options.AsOf = None,
    message: options.Message = None,
    url: options.Url = None,
) -> None:
    """Name the present or a past version of a folder, and keep it until it is untagged."""
    made = options.connect(url).tag(path, name, as_of=as_of, message=message)
    print(labels.shown(f"{made.name} is {made.path or '/'} in revision {made.revision}."))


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
        source += f"{event['merged']} into " if event["merged"] else ""
        past = (
            ""
            if event["as_of"] is None or action in ("merge", "revert")
            else f", as of revision {event['as_of']}"
        )
        parts.append(f"{action} {source}{target}{past}")
    yield "  ".join([*parts, f'"{event["message"]}"'] if event["message"] else parts)
    if action in ("move", "copy"):
        return
    yield from (f"    {changes.line_of(change)}" for change in event["changes"])
    if event["has_more"]:
        yield "    and more; give a narrower path to see them"
    total, arrays = event["chunks"], event["arrays"]
    is_named = total and all(sum(a[n] for a in arrays) == total[n] for n in ("written", "deleted"))
    for chunks in arrays if is_named else [*arrays, total] if total else []:
        done = [f"{chunks[verb]:,} {verb}" for verb in ("written", "deleted") if chunks[verb]]
        size = f" ({labels.size_text(chunks['bytes'])})" if chunks["written"] else ""
        what = "chunks in all" if chunks is total and arrays else "chunks"
        yield f"    {chunks['path'] or '/'}: {what}: {', '.join(done)}{size}"
