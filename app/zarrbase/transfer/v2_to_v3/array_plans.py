"""Plans the conversion of one v2 array to v3, and verifies the plan on the array's own chunks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.extensions.json_type import to_text
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.chunk_keys import Layout
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.portable import FILL_VALUE
from zarrbase.transfer import nczarr
from zarrbase.transfer.report import ArrayPlan, Report, UnsupportedError, brief
from zarrbase.transfer.trees import Value
from zarrbase.transfer.v2_to_v3 import arrays, v2codecs, v2types
from zarrbase.transfer.v2_to_v3.arrays import Coder, Encoded, Position
from zarrbase.transfer.v2_to_v3.v2codecs import NeedsRewrite
from zarrbase.values.elements import Array
from zarrbase.values.typed import Attributes

# The data types and codecs that tensorstore can read, among those that a plan can use.
_CORE_TYPES = ("bool", "int", "uint", "float", "complex")
_CORE_CODECS = {"bytes", "transpose", "blosc", "gzip", "zstd", "crc32c"}


@dataclass(frozen=True, slots=True)
class Options:
    """The conversion options that `migrate` and `import_data` share. See `migrate` for each."""

    rewrite: bool = False
    variable_strings: bool = False
    check_all: bool = False


class V2Array:
    """A v2 array and the plan for converting it.

    The constructor and the methods raise UnsupportedError if the array cannot become v3.
    """

    def __init__(self, document: Document, options: Options, report: Report) -> None:
        self.path, self._options, self._report = keys.parent_of(document.key), options, report
        self._given = content = document.content
        self._shape, self._chunks = _extent(content)
        self._order = content.get("order", "C")
        if (layout := Layout.of(document)) is None or self._order not in ("C", "F"):
            raise UnsupportedError("its order or its dimension_separator is not valid in Zarr v2")
        self.layout, self._stages = layout, v2codecs.stages_of(content)
        self._dtype, self._objects = v2types.native(content.get("dtype")), None
        if self._dtype.kind == "O":
            name = self._stages[0]["id"] if self._stages else "no codec"
            if (objects := v2types.OBJECT_TYPES.get(name)) is None:
                raise UnsupportedError(f"v3 has no data type for objects with {name}")
            self._objects = objects
        self._fill = v2types.fill_of(content.get("fill_value"), self._dtype, self._objects)
        self.reason: str | None = None  # Why the chunks are rewritten, or None if they are kept.
        self._plan()

    def verify(self, chunks: Iterable[Value]) -> None:
        """Check that these chunks, and a missing chunk, read the same as v2 and as v3.

        If a chunk does not, the plan changes to rewriting the chunks, where the options allow it.
        """
        if prod(self._shape) and self._objects != "json":
            expected = np.empty([1] * len(self._shape), self._dtype)
            expected[...] = self._fill
            try:
                empty = Coder(self._structure([1] * len(self._shape)))
                found = empty.decode((0,) * len(self._shape), None)
            except Exception as error:
                raise UnsupportedError(
                    f"zarr cannot read its fill value as v3: {brief(error)}"
                ) from None
            if not arrays.are_equal(expected, found):
                raise UnsupportedError("its fill value would change")
        for chunk in chunks:
            position, data = self.position_of(chunk), chunk.read()
            self._mend_gzip(data)
            old = self._decode(chunk, data)
            try:
                encoded = self._coder.encode(position, old) if self.reason else data
                is_equal = arrays.are_equal(old, self._coder.decode(position, encoded))
                difference = "" if is_equal else "differs"
            except Exception as error:
                difference = f"fails ({brief(error)})"
            if difference and self.reason:
                raise UnsupportedError(f"its chunk {chunk.key} {difference} when it is rewritten")
            if difference:
                self._rewrite(f"its chunk {chunk.key} {difference} when it is read as v3")

    def position_of(self, chunk: Value) -> Position:
        return self.layout.position(chunk.key[len(keys.prefix_of(self.path)) :])

    def has(self, value: Value) -> bool:
        """Return whether a value is a chunk of this array that lies within its shape."""
        if not self.layout.pattern.fullmatch(value.key, len(keys.prefix_of(self.path))):
            return False
        places = zip(self.position_of(value), self._chunks, self._shape, strict=True)
        return all(number * step < end for number, step, end in places)

    def rewritten(self, chunks: list[Value]) -> Iterator[Value]:
        old = {self.position_of(chunk): chunk for chunk in chunks}
        made = Encoded(
            self.path, self._coder, lambda at: self._decode(old[at], old[at].read()), True
        )
        return made.values(old, prod(self._chunks) * self._dtype.itemsize)

    def document(self, old: Attributes) -> tuple[dict[str, Any], Attributes]:
        """Return the v3 structure and attributes, with xarray's dimensions and mask in v3 style."""
        content, names = dict(self._content), old.plain.get(nodes.V2_DIMENSIONS)
        attributes = without_nczarr(old)
        if not isinstance(names, list) or [*map(type, names)] != [str] * len(self._shape):
            if names is not None:
                self._report.note(self.path, f"{nodes.V2_DIMENSIONS} does not fit its shape; kept")
            return content, attributes
        mask = {}
        # In v2, xarray masks by the fill value if there is one, whatever the attribute says.
        if self._given.get("fill_value") is not None:
            spelled = v2types.mask_for_xarray(self._fill, self._dtype, self._objects)
            is_stated = FILL_VALUE in old.types and np.array_equal(
                old.values()[FILL_VALUE], self._fill
            )
            mask = {} if spelled is None or is_stated else {FILL_VALUE: spelled}
        content |= {"dimension_names": names} if names else {}
        return content, attributes.patched(Attributes(mask), [nodes.V2_DIMENSIONS])

    def summary(self, content: dict[str, Any]) -> ArrayPlan:
        found = nodes.outline(keys.ZARR_JSON, "array", content, None)
        data_type, codecs = str(found.dtype), tuple(found.codecs or ())
        readers = ["zarr-python with zarrbase installed" if data_type == "json" else "zarr-python"]
        readers += ["xarray"] if (found.dims or not found.shape) and data_type != "json" else []
        if data_type.startswith(_CORE_TYPES) and _CORE_CODECS.issuperset(codecs):
            readers.append("tensorstore")
        action: Any = "rewrite" if self.reason else "keep chunks"
        return ArrayPlan(self.path, action, data_type, codecs, tuple(readers), self.reason)

    def _plan(self) -> None:
        try:
            if self._options.variable_strings and self._dtype.kind in "SU":
                self._rewrite("its strings get a variable length", is_asked=True)
                return
            codecs = v2codecs.chain(self._stages, self._dtype, self._objects)
        except NeedsRewrite as error:
            self._rewrite(str(error))
            return
        except (TypeError, ValueError, KeyError) as error:  # numcodecs validates few settings.
            raise UnsupportedError(
                f"the settings of its codecs are wrong: {brief(error)}"
            ) from None
        if self._order == "F" and len(self._shape) > 1:
            order = list(reversed(range(len(self._shape))))
            codecs.insert(0, {"name": "transpose", "configuration": {"order": order}})
        self._codecs: list[v2codecs.Codec] | None = codecs
        self._open()

    def _rewrite(self, reason: str, is_asked: bool = False) -> None:
        if not (is_asked or self._options.rewrite):
            raise UnsupportedError(
                f"{reason}; its chunks must be rewritten, which --rewrite allows"
            )
        self.reason, self._codecs = reason, None
        self._open()

    def _open(self) -> None:
        self._content = self._structure(self._chunks)
        try:
            self._coder = Coder(self._content)
        except Exception as error:
            if self.reason:
                raise UnsupportedError(f"zarr cannot open it as v3: {brief(error)}") from None
            self._rewrite(f"zarr cannot open its codecs as v3 ({brief(error)})")

    def _structure(self, chunks: list[int]) -> dict[str, Any]:
        objects, fill = self._objects, self._fill
        if self._options.variable_strings and self._dtype.kind in "SU":
            objects, fill = "string" if self._dtype.kind == "U" else "bytes", fill.item()
        if chunks is not self._chunks:
            return arrays.structure(chunks, chunks, self._dtype, objects, fill)
        separator = None if self.reason else self.layout.separator
        return arrays.structure(
            self._shape, chunks, self._dtype, objects, fill, self._codecs, separator
        )

    def _decode(self, chunk: Value, data: bytes) -> Array:
        """Decode a v2 chunk, and return those of its cells that are inside the array."""
        try:
            whole = v2codecs.decode(data, self._stages, self._dtype, self._chunks, self._order)
        except ZarrbaseError:
            raise
        except Exception as error:
            raise UnsupportedError(
                f"its chunk {chunk.key} cannot be read as v2: {brief(error)}"
            ) from None
        if self._objects == "json":
            try:
                texts = np.frompyfunc(to_text, 1, 1)(whole[..., None])[..., 0]
                whole = texts.astype(np.dtypes.StringDType())
            except InvalidError as error:
                raise UnsupportedError(f"in its chunk {chunk.key}, {error}") from None
        region = self._coder.region(self.position_of(chunk))
        return (
            whole[tuple(slice(0, part.stop - part.start) for part in region)] if region else whole
        )

    def _mend_gzip(self, data: bytes) -> None:
        """Change the compressor to zlib if the chunk is a zlib stream. z5 labels those as gzip."""
        is_zlib = data[:1] == b"\x78" and int.from_bytes(data[:2]) % 31 == 0
        if is_zlib and self._stages and self._stages[-1]["id"] == "gzip":
            self._stages[-1] = self._stages[-1] | {"id": "zlib"}
            self._report.note(self.path, "its chunks are zlib, though its metadata says gzip")
            self._plan()


def without_nczarr(attributes: Attributes) -> Attributes:
    """Drop NCZarr's attributes, which describe the v2 files and have already been applied."""
    return attributes.only([name for name in attributes.plain if not nczarr.is_own(name)])


def _extent(content: dict[str, Any]) -> tuple[list[int], list[int]]:
    shape, chunks = content.get("shape"), content.get("chunks")
    try:
        pairs = [(int(end), int(step)) for end, step in zip(shape, chunks, strict=True)]  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        pairs = [(-1, 0)]
    # Old versions of zarr gave an empty dimension a chunk length of 0.
    if any(end < 0 or step < bool(end) for end, step in pairs):
        raise UnsupportedError(f"its shape {shape!r} and its chunks {chunks!r} do not go together")
    return [end for end, _ in pairs], [step or 1 for _, step in pairs]
