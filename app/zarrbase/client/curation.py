"""The methods of `Catalog` for annotation, schemas and space. See docs/curation.md."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Literal

from zarrbase import limits
from zarrbase.client.annotations import Annotated
from zarrbase.client.requests import Requests
from zarrbase.client.transport import folders, http
from zarrbase.client.transport.event_loops import each_blocking, run
from zarrbase.errors import InvalidError, SchemaFinding
from zarrbase.formats import keys, sizes
from zarrbase.formats.wire.curation import FolderSchema, Quota, UserUsage
from zarrbase.values import media_types


class Curation(Requests):
    """The base class of `Catalog` that keeps many datasets' attributes in order."""

    def annotate(
        self,
        table: str | os.PathLike[str] | IO[bytes] | Any,
        *,
        key: str = "path",
        under: str = "",
        dry_run: bool = False,
        types: Mapping[str, str] | None = None,
        decimal: Literal[".", ","] | None = None,
        dates: Literal["dmy", "mdy", "ymd"] | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        message: str | None = None,
        branch: str | None = None,
    ) -> Annotated:
        """Set attributes from a CSV, TSV or Excel file or a pandas DataFrame, as one revision.

        Each row finds nodes at or below `under`: by their path, or by the attribute that `key`
        names. Every other column is an attribute, and dots in its name nest. An empty cell leaves
        the attribute alone. `dry_run=True` only reports.

        A value takes its type from `types`, which maps columns to names such as `"float32"`, or
        else from the folder's schema, from the attribute that is there, or from the cell.
        `decimal`, `dates`, `sheet` and `encoding` settle what a file leaves ambiguous.

        Raises `InvalidError`, naming the cells, if any cannot be used or if no row matches, and
        `SchemaError` if an enforced schema refuses the result. Nothing is changed then.
        """
        body, content_type, name = _body_of(table, key)
        given: dict[str, Any] = {
            "key": key,
            "under": keys.clean_path(under),
            "dry_run": dry_run and "true",
        }
        given |= {"decimal": decimal, "dates": dates, "sheet": sheet, "encoding": encoding}
        given["message"] = message or (name and f"Annotated from {name}")
        query = {name: value for name, value in given.items() if value}
        query["type"] = [f"{column}={kind}" for column, kind in (types or {}).items()]
        request = http.Request("POST", "/annotate", query, [body], None, content_type, writes=True)
        return Annotated(**run(http.call_json(self._on(under, branch), request)))

    def set_schema(
        self,
        path: str,
        schema: Mapping[str, Any],
        *,
        query: str = "",
        enforce: bool = False,
        message: str | None = None,
    ) -> int:
        """Give a folder a JSON Schema for the attributes of its datasets, and return the revision.

        It replaces the folder's earlier one, and applies beside those of the folders above. With
        `query`, it covers only the datasets that match. A dataset that fails is found by
        `@valid = false`. With `enforce=True`, a change that would leave one invalid raises
        `SchemaError`, except that a new dataset may be written and completed step by step.

        Needs `admin` on `path`. Raises `InvalidError` for a wrong schema.
        """
        members = {"schema": schema, "query": query, "enforce": enforce, "message": message}
        return int(self._put("/schema", path=keys.clean_path(path), **members)["revision"])

    def remove_schema(self, path: str, *, message: str | None = None) -> int:
        """Remove a folder's schema, and return the revision. Raises `NotFoundError`."""
        query = {"path": keys.clean_path(path)} | ({"message": message} if message else {})
        return int(self._ask("DELETE", "/schema", **query)["revision"])

    def schemas(self, path: str = "") -> list[FolderSchema]:
        """List the schemas on `path`, above it and under it."""
        return self._items("/schemas", list[FolderSchema], path=keys.clean_path(path))

    def validate(self, path: str = "", *, branch: str | None = None) -> list[SchemaFinding]:
        """List what is wrong with the datasets at or below `path`, up to 100 faults of each."""
        pages = folders.pages(self._on(path, branch), "/validation", path=keys.clean_path(path))
        return [SchemaFinding(**item) for item in each_blocking(pages)]

    def set_quota(self, path: str, size: int | str) -> None:
        """Limit a folder to `size`, a number of bytes or text such as `"500GB"` or `"2TiB"`.

        A write that would pass it raises `QuotaError`. The history and linked files do not count.
        Needs `admin` on the folder above `path`.
        """
        self._put("/quota", path=keys.clean_path(path), bytes=sizes.bytes_in(size))

    def remove_quota(self, path: str) -> None:
        """Remove a folder's quota. Raises `NotFoundError` if it has none."""
        self._ask("DELETE", "/quota", path=keys.clean_path(path))

    def quotas(self, path: str = "") -> list[Quota]:
        """List the quotas on `path`, above it and under it."""
        return self._items("/quotas", list[Quota], path=keys.clean_path(path))

    def usage_by_user(self, path: str = "") -> list[UserUsage]:
        """Add up the bytes under `path` by who wrote them, the largest user first."""
        return self._items("/usage/users", list[UserUsage], path=keys.clean_path(path))

    def _put(self, route: str, **members: object) -> Any:
        try:
            body = json.dumps(members).encode()
        except (TypeError, ValueError) as error:
            raise InvalidError(f"the arguments must be plain JSON: {error}") from None
        return run(
            http.call_json(self.endpoint, http.Request("PUT", route, {}, [body], writes=True))
        )


def _body_of(table: Any, key: str) -> tuple[bytes, str, str]:
    """Return a table's bytes, their media type, and the name of its file if it has one."""
    if isinstance(table, str | os.PathLike):
        with Path(table).open("rb") as file:
            return _body_of(file, key)
    if hasattr(table, "read"):
        data, name = table.read(limits.SHEET_BYTES + 1), str(getattr(table, "name", ""))
        limits.check("the file", len(data), limits.SHEET_BYTES)
        name = "" if name.startswith("<") else Path(name).name.encode(errors="replace").decode()
        return data.encode() if isinstance(data, str) else data, "application/octet-stream", name
    from zarrbase.client.conversions import from_pandas

    form = media_types.MESSAGEPACK
    return media_types.dumps(from_pandas.table_of(table, key), form), form, ""
