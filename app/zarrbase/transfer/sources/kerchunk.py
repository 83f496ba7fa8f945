"""Reads kerchunk's references, in JSON or Parquet, as the files of a Zarr store."""

import base64
import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from zarrbase.errors import InvalidError, SetupError
from zarrbase.formats import keys, locations
from zarrbase.transfer.data_files.access import DataFile, FileRanges
from zarrbase.transfer.report import Report, brief
from zarrbase.transfer.sources.files import Files
from zarrbase.transfer.trees import Link, Value, sorted_values

# Bytes, or a file's URL that may be followed by an offset and a size.
type Reference = bytes | list[Any]

_INLINE = "base64:"


class References(Files):
    """Keys whose values are given, or lie in other files. Subclasses provide `references`."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._ranges = FileRanges()

    def references(self) -> Iterator[tuple[str, Reference]]:
        raise NotImplementedError

    def walk(self, report: Report) -> Iterator[Value]:
        return sorted_values(self, self._values())

    def pieces(self, value: Value) -> Iterator[bytes]:
        if value.name.startswith(_INLINE):
            return iter([base64.b64decode(value.name.removeprefix(_INLINE))])
        return self._ranges.pieces(value)

    def link_of(self, value: Value) -> Link | None:
        return None if value.name.startswith(_INLINE) else self._ranges.link_of(value)

    def _values(self) -> Iterator[Value]:
        file_at = cache(self._file_at)
        try:
            for key, given in self.references():
                if isinstance(given, bytes):
                    yield Value(
                        key, len(given), "", _INLINE + base64.b64encode(given).decode(), self
                    )
                elif isinstance(file := file_at(given[0]), str):
                    self.unreadable[key] = file
                else:
                    offset, size = map(int, given[1:] or (0, file.size))
                    if min(offset, size) < 0 or offset + size > file.size:
                        self.unreadable[key] = f"it lies past the end of {file.location}"
                    else:
                        yield file.value(key, offset, size)
        except InvalidError:
            raise
        except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
            reason = f"it lacks {error}" if type(error) is KeyError else brief(error)
            raise InvalidError(f"cannot read the references in {self.location}: {reason}") from None

    def _file_at(self, url: str) -> DataFile | str:
        """Return the file that a reference names, or why it cannot be used."""
        scheme, is_url, rest = url.replace("gcs://", "gs://", 1).partition("://")
        if is_url and scheme not in ("file", "local"):
            if not locations.is_url(location := f"{scheme}://{rest}"):
                return f"{url} is not a path, or an s3, gs or az URL"
        else:
            # A relative path is from the references' folder or, as in fsspec, the working one.
            beside = Path(self.location).parent / (rest or url)
            location = str((beside if beside.exists() else Path(rest or url)).absolute())
        try:
            return self._ranges.file(locations.check(location))
        except InvalidError as error:
            return str(error)


class Json(References):
    """A JSON file in version 0 or 1 of kerchunk's specification."""

    def __init__(self, file: DataFile) -> None:
        super().__init__(file.location)
        self._file = file

    def references(self) -> Iterator[tuple[str, Reference]]:
        content = json.loads(self._file.read(0, self._file.size))
        if content.get("version") != 1:
            content = {"refs": content}
        names = content.get("templates", {})
        url_of = cache(lambda url: _render(url, names))
        refs = content.get("refs", {})
        while refs:  # Free each as it is used.
            key, given = refs.popitem()
            if isinstance(given, list):
                yield key, [url_of(given[0]), *given[1:]]
            elif not isinstance(given, str):
                yield key, json.dumps(given).encode()
            elif given.startswith(_INLINE):
                yield key, base64.b64decode(given.removeprefix(_INLINE))
            else:
                yield key, given.encode()
        for rule in content.get("gen", []):
            axes = {
                name: range(d.get("start", 0), d["stop"], d.get("step", 1)) if "stop" in d else d
                for name, d in rule["dimensions"].items()
            }
            for place in product(*axes.values()):
                own = names | dict(zip(axes, place, strict=True))
                parts = [
                    _render(str(rule[n]), own) for n in ("url", "offset", "length") if n in rule
                ]
                yield _render(rule["key"], own), parts


class Parquet(References):
    """A folder with a `.zmetadata`, and for each array a folder of Parquet files."""

    def __init__(self, files: Files, listing: Iterable[Value], report: Report) -> None:
        super().__init__(files.location)
        self._names, self._report = {value.key for value in listing}, report
        for name, reason in files.unreadable.items():
            raise InvalidError(f"cannot read the references in {files.location}/{name}: {reason}")

    def references(self) -> Iterator[tuple[str, Reference]]:
        try:
            from pyarrow import BufferReader, parquet
        except ImportError:
            raise SetupError(f"{self.location} is Parquet; install zarrbase[parquet]") from None
        top = json.loads(self._read(keys.ZMETADATA))
        for key, given in top["metadata"].items():
            content = json.loads(given) if isinstance(given, str) else given
            yield key, json.dumps(content).encode()
            if keys.name_of(key) != keys.ZARRAY:
                continue
            path, rows = keys.parent_of(key), top["record_size"]
            lengths = zip(content["shape"], content["chunks"], strict=True)
            grid = [-(-end // step) for end, step in lengths] or [1]
            separator, count = content.get("dimension_separator") or ".", int(np.prod(grid))
            parts = {keys.join(path, f"refs.{n // rows}.parq"): n for n in range(0, count, rows)}
            # kerchunk writes no file for chunks of which none is stored.
            if absent := [part for part in parts if part not in self._names]:
                self._report.note(
                    path,
                    f"{len(absent):,} of its {len(parts):,} files of references are absent, such "
                    f"as {absent[0]}, so those chunks read as the fill value",
                )
            for part, start in parts.items():
                if part not in self._names:
                    continue
                table = parquet.read_table(BufferReader(self._read(part))).slice(0, count - start)
                places = np.unravel_index(np.arange(start, start + len(table)), grid)
                for place, row in zip(
                    np.transpose(places).tolist(), table.to_pylist(), strict=True
                ):
                    name = keys.join(path, separator.join(map(str, place)))
                    if row.get("raw") is not None:
                        yield name, row["raw"]
                    elif row.get("path"):
                        span = [row["offset"], row["size"]]
                        yield name, [row["path"], *(span if any(span) else [])]

    def _read(self, name: str) -> bytes:
        file = self._ranges.file(f"{self.location}/{name}")
        return file.read(0, file.size)


def is_json(file: DataFile) -> bool:
    return file.read(0, 64).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def is_parquet(listing: Iterable[Value]) -> bool:
    """Return whether a folder that has no Zarr documents holds kerchunk's references."""
    return any(v.key == keys.ZMETADATA and b'"record_size"' in v.read() for v in listing)


def _render(text: str, names: dict[str, Any]) -> str:
    """Fill in one of kerchunk's templates, which are Jinja's."""
    if "{{" not in text:
        return text
    from jinja2 import TemplateError

    def template(value: Any) -> Any:
        is_callable = isinstance(value, str) and "{{" in value
        return (lambda **given: _render(value, given)) if is_callable else value

    try:
        return str(_compiled(text).render({name: template(v) for name, v in names.items()}))
    except TemplateError as error:
        raise ValueError(f"the template {text!r} is wrong: {error}") from None


@cache
def _compiled(text: str) -> Any:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    return SandboxedEnvironment(undefined=StrictUndefined).from_string(text)
