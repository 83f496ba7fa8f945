"""The framing of batch requests and replies, as docs/reference/http.md specifies it."""

import struct
from typing import Annotated, Literal

import msgspec

from zarrbase import limits
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.formats.metadata.merges import Edit, Identity

MEDIA_TYPE = "application/vnd.zarrbase.batch"
LENGTH = struct.Struct("<i")

# How consolidated metadata and NaN are presented; see "Views" in docs/reference/store-spec.md.
View = Literal["stored", "live", "snapshot", "plain", "shared"]
STRICT_VIEWS = "plain", "shared"
Action = Literal["set", "create", "delete", "clear"]


class Read(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request for the bytes `[start:stop]` of a key. A negative start counts from the end.

    With `entries`, those bytes are a shard's index, and the reply also includes the inner chunks
    that have these numbers.
    """

    key: str
    start: int = 0
    stop: int | None = None
    entries: list[Annotated[int, msgspec.Meta(ge=0)]] | None = None


class Array(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The array that a reader expects: the document at the key `node` must have this `identity`.

    Its shape must be at least `reach`. A rectilinear grid must begin with the chunks whose
    signature is `grid`.
    """

    node: str
    identity: Identity
    reach: tuple[int, ...] | None = None
    grid: tuple[int, ...] | None = None


class ReadRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The body of a batch read."""

    reads: list[Read]
    view: View = "stored"
    direct: bool = False  # True if the client can fetch large values from the bucket itself.
    arrays: list[Array] = []  # The reply lists those that are no longer as expected.


class Direct(msgspec.Struct, frozen=True):
    """A presigned `url` from which to fetch the bytes `[start:stop]` of a value.

    In the object, the value is followed by its checksum table.
    """

    url: str
    checksum: int
    start: int
    stop: int


class Found(msgspec.Struct, frozen=True, omit_defaults=True):
    """Describes a value that was read. It has `size` bytes, of which `length` follow the header.

    `revision` is the revision that wrote the value. It is set for a partial read, and for a
    document in the live and snapshot views. Such a document also has its node's `identity` and, if
    it is consolidated, the identities of its `members` by path. In the stored view, a document has
    the `provenance` that an import gave it, if any, and says whether it `was_consolidated`.
    """

    size: int
    length: int
    consolidated: bool = False
    revision: int | None = None
    identity: int | None = None
    provenance: str | None = None
    was_consolidated: bool = False
    checksum: int | None = None  # Set in the live view, for a value that is not a document.
    direct: Direct | None = None  # Sent in place of the bytes.
    members: dict[str, int] | None = None
    spans: list[tuple[int, int]] | None = None  # The byte ranges of the inner chunks sent.


class Gone(msgspec.Struct, frozen=True, omit_defaults=True):
    """An expected array that has been deleted, replaced or resized.

    If it was overwritten, the old array can still be read at the revision `as_of`.
    """

    array: Array
    is_replaced: bool
    as_of: int | None
    is_resized: bool = False


class ReadReply(msgspec.Struct, frozen=True, omit_defaults=True):
    """The header of a batch read's reply: an item per read, None where the key is absent."""

    values: list[Found | None]
    gone: list[Gone] = []


class Guard(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The preconditions for writing a chunk. `call` identifies the assignment that it is part of.

    The document at `node` must have this `identity`, and a shape of at least `reach`. If the writer
    read the chunk, it must still have the checksum `seen`, or still be absent if it `was_absent`.
    If the writer did not read it, the array must not have grown past `ends`, in each dimension
    where that is not 0.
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
    def needs_checksum(self) -> bool:
        """Whether checking this guard may require the chunk's present checksum."""
        return self.is_rewrite or self.ends is not None


class Slot(msgspec.Struct, frozen=True):
    """A presigned `url` to which a client may PUT one value and its checksum table."""

    name: str
    url: str


class Slots(msgspec.Struct, frozen=True):
    """The reply to a request for upload slots. It is empty if the server has no bucket to offer."""

    slots: list[Slot]


class Upload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A value that was uploaded to a slot.

    `md5` covers the whole object, and can save the server from reading it back.
    """

    name: str
    checksum: Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
    md5: str = ""


class Write(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One write, whose `size` bytes follow the header unless they are in an `upload`.

    The action `create` leaves an existing key alone, and in a transaction `clear` deletes a folder.
    A document may have an `edit` to merge, the JSON text of its attributes' `types`, and a
    `provenance`, which is text that stays with the document through later edits.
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
    """The reply to a batch write.

    `joined` has the identity of each node that a write meant to create, but that already existed.
    """

    revision: int | None
    joined: dict[str, int] = {}


def frame(header: msgspec.Struct) -> bytes:
    """Encode a header as JSON, with its length in front."""
    data = msgspec.json.encode(header)
    return LENGTH.pack(len(data)) + data


def error_segment(error: ZarrbaseError) -> bytes:
    """Encode an error to end a reply that is already under way: a negative length, then JSON."""
    data = error.to_json()
    return LENGTH.pack(-len(data)) + data


def parse[T](data: bytes | bytearray, shape: type[T]) -> T:
    """Parse a header. Raises InvalidError that says where it is malformed."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidError(f"the batch header is invalid: {error}") from None


def split_write_request(start: bytearray) -> tuple[WriteRequest, bytes] | None:
    """Split a batch write into its header and the rest, or return None if more bytes are needed."""
    if len(start) < LENGTH.size:
        return None
    length = int.from_bytes(start[: LENGTH.size], "little")
    limits.check("the batch header", length, limits.BATCH_HEADER_BYTES)
    end = LENGTH.size + length
    if len(start) < end:
        return None
    return parse(start[LENGTH.size : end], WriteRequest), bytes(start[end:])
