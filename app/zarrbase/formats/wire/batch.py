"""The framing of batch requests and replies, as docs/http.md specifies it."""

import struct
from typing import Annotated, Literal

import msgspec

from zarrbase import limits
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.formats.metadata.merges import Edit, Identity

MEDIA_TYPE = "application/vnd.zarrbase.batch"
LENGTH = struct.Struct("<i")

# How a group's consolidated metadata is shown; see consolidated.py.
View = Literal["stored", "live", "snapshot", "plain", "shared"]
STRICT_VIEWS = "plain", "shared"
Action = Literal["set", "create", "delete", "clear"]


class Read(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The bytes `[start:stop]` of a key. As in Python, a negative start counts from the end.

    With `entries`, those bytes are a shard's index, and the inner chunks of these numbers follow.
    """

    key: str
    start: int = 0
    stop: int | None = None
    entries: list[Annotated[int, msgspec.Meta(ge=0)]] | None = None


class Array(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The array whose document is at the key `node`, for as long as that has this `identity`.

    It must have a shape of at least `reach`, and if rectilinear, begin with the chunks of `grid`.
    """

    node: str
    identity: Identity
    reach: tuple[int, ...] | None = None
    grid: tuple[int, ...] | None = None


class ReadRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The body of a batch read."""

    reads: list[Read]
    view: View = "stored"
    direct: bool = False  # The client would fetch large values from the bucket itself.
    arrays: list[Array] = []  # The reply names those that have gone.


class Direct(msgspec.Struct, frozen=True):
    """The bytes `[start:stop]` of the value at `url`, which its table of checksums follows."""

    url: str
    checksum: int
    start: int
    stop: int


class Found(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value of `size` bytes, of which `length` follow the header.

    A part has the `revision` that wrote its value. So has a document in the live and snapshot
    views, with its node's `identity`, and if it is consolidated, those of its `members` by path.
    In the stored view, a document has any `provenance` that an import gave it, and says if it
    `was_consolidated`.
    """

    size: int
    length: int
    consolidated: bool = False
    revision: int | None = None
    identity: int | None = None
    provenance: str | None = None
    was_consolidated: bool = False
    checksum: int | None = None  # Of any other value, in the live view.
    direct: Direct | None = None  # In place of the bytes.
    members: dict[str, int] | None = None
    spans: list[tuple[int, int]] | None = None  # Of the inner chunks that follow a shard's index.


class Gone(msgspec.Struct, frozen=True, omit_defaults=True):
    """An array that is not there as asked. If overwritten, it can still be read `as_of`."""

    array: Array
    is_replaced: bool
    as_of: int | None
    is_resized: bool = False


class ReadReply(msgspec.Struct, frozen=True, omit_defaults=True):
    """The header of a batch read's reply: an item per read, None where the key is absent."""

    values: list[Found | None]
    gone: list[Gone] = []


class Guard(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a chunk's writer takes for granted, and the assignment, or `call`, that it is a part of.

    The document at `node` has this `identity`, and a shape of at least `reach`. The chunk has the
    checksum `seen`, or `was_absent`. Or else it was not read, and the array has not grown past
    `ends` where those are not 0.
    """

    node: str
    identity: Identity | None
    call: Identity
    seen: int | None = None
    was_absent: bool = False
    ends: list[int] | None = None
    reach: list[int] | None = None
    grid: tuple[int, ...] | None = None  # As in Array.

    @property
    def is_rewrite(self) -> bool:
        return self.seen is not None or self.was_absent

    @property
    def needs_a_look(self) -> bool:
        return self.is_rewrite or self.ends is not None


class Slot(msgspec.Struct, frozen=True):
    """Where to PUT one value and its table of checksums."""

    name: str
    url: str


class Slots(msgspec.Struct, frozen=True):
    """There are none if the server has no bucket to offer."""

    slots: list[Slot]


class Upload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What was put in a slot. `md5` is that of the whole object, and can spare reading it back."""

    name: str
    checksum: Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
    md5: str = ""


class Write(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One write, whose `size` bytes follow the header unless they are in an `upload`.

    `create` leaves an existing key alone, and in a transaction `clear` deletes a folder. A document
    may have an `edit` to merge, the JSON text of its attributes' `types`, and a `provenance`,
    which is text that stays with it through edits.
    """

    key: str
    action: Action = "set"
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    edit: Edit | None = None
    guard: Guard | None = None
    types: str | None = None
    provenance: Annotated[str, msgspec.Meta(pattern=r"^[ -~]*\Z")] | None = None
    upload: Upload | None = None


class WriteRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The header of a batch write."""

    writes: list[Write]
    message: str | None = None


class WriteReply(msgspec.Struct, frozen=True, omit_defaults=True):
    """`joined` has the identity of each node that a write set out to create, and found there."""

    revision: int | None
    joined: dict[str, int] = {}


def frame(header: msgspec.Struct) -> bytes:
    """A header, with its length in front."""
    data = msgspec.json.encode(header)
    return LENGTH.pack(len(data)) + data


def error_segment(error: ZarrbaseError) -> bytes:
    """Ends a reply that is already under way: a negative length, then the error."""
    data = error.to_json()
    return LENGTH.pack(-len(data)) + data


def parse[T](data: bytes | bytearray, shape: type[T]) -> T:
    """Parse a header. Raises InvalidError with the place of the fault."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidError(f"the batch header is invalid: {error}") from None


def split_write_request(start: bytearray) -> tuple[WriteRequest, bytes] | None:
    """The header of a batch write and the bytes after it, or None until `start` holds it all."""
    if len(start) < LENGTH.size:
        return None
    length = int.from_bytes(start[: LENGTH.size], "little")
    limits.check("the batch header", length, limits.BATCH_HEADER_BYTES)
    end = LENGTH.size + length
    if len(start) < end:
        return None
    return parse(start[LENGTH.size : end], WriteRequest), bytes(start[end:])
