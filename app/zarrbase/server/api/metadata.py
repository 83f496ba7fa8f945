"""Routes for whole metadata documents, with typed attributes."""

from functools import partial
from typing import Annotated, Any

from fastapi import Query, Request, Response

from zarrbase import limits
from zarrbase.catalog.write import metadata
from zarrbase.errors import InvalidError
from zarrbase.formats.metadata import codec_pairs, documents
from zarrbase.server.http import bodies, context, routes, typed_messages
from zarrbase.server.http.context import Context
from zarrbase.server.http.typed_messages import Message
from zarrbase.values import jsontext, media_types
from zarrbase.values.validation import Budget

router = routes.router("Metadata")

_DOCUMENT = {
    "document": {"type": "object", "description": "The Zarr document"},
    "types": {"type": "object", "description": "The types of its attributes, by name"},
}
_KEYS = {"keys": {"type": "array", "items": {"type": "string"}}}
_DOCUMENTS = {
    "documents": {"type": "object", "description": "Zarr documents, by key"},
    "types": {"type": "object", "description": "The types of their attributes, by key and name"},
}


@router.get(f"/metadata/{routes.KEY}", openapi_extra=typed_messages.openapi(_DOCUMENT))
async def get_document(
    request: Request,
    key: str,
    attributes: Annotated[bool, Query(description="False gives the structure alone.")] = True,
) -> Response:
    """Read a document such as `run1/zarr.json`, with the types of its attributes."""
    return await typed_messages.read(request, partial(_load, key, attributes))


@router.put(f"/metadata/{routes.KEY}", openapi_extra=typed_messages.openapi(takes=_DOCUMENT))
async def put_document(request: Request, key: str) -> Response:
    """Replace a document and its types."""

    def work(caller: Context, body: Message) -> int | None:
        return _store(caller, body, {key: body.members["document"]}, {key: body.get("types", dict)})

    return await typed_messages.write(request, {"document"}, {"types"}, work)


@router.post("/metadata", openapi_extra=typed_messages.openapi(takes=_DOCUMENTS))
async def put_documents(request: Request) -> Response:
    """Replace many documents as one revision: all of them, or none."""

    def work(caller: Context, body: Message) -> int | None:
        return _store(caller, body, body.get("documents", dict), body.get("types", dict))

    return await typed_messages.write(request, {"documents"}, {"types"}, work)


@router.post("/batch/metadata", openapi_extra=typed_messages.openapi(_DOCUMENTS, _KEYS))
async def get_documents(request: Request) -> Response:
    """Read the documents at those of the keys that have one, all from one version."""

    media_type = typed_messages.accepted(request)
    data = await bodies.read(request, limits.METADATA_BYTES)

    def load() -> Response:
        caller, body = context.authenticate(request), Message(request, data, {"keys"}, set())
        found = metadata.load_documents(caller.database, caller.scope, body.get("keys", list))
        if media_type == media_types.JSON:
            message = {"documents": {document.key: document.content for document in found}}
            message["types"] = {document.key: document.types for document in found}
        else:
            message = {"documents": {document.key: document.values() for document in found}}
        return typed_messages.response(message, media_type)

    return await context.in_thread(load)


def _load(key: str, attributes: bool, caller: Context, media_type: str) -> dict[str, Any] | bytes:
    if attributes and media_type == media_types.JSON:
        text, types = metadata.load_text(caller.database, caller.scope, key)
        return f'{{"document":{jsontext.strict(text)},"types":{types or "{}"}}}'.encode()
    document = metadata.load_document(caller.database, caller.scope, key)
    return {"document": document.values() if attributes else document.structure}


def _store(
    caller: Context, body: Message, given: dict[str, Any], types: dict[str, Any]
) -> int | None:
    for key in types.keys() - given.keys():
        raise InvalidError(f"{key!r} has types but no document")
    budget = Budget()

    def make(key: str) -> documents.Document:
        return codec_pairs.check(documents.from_values(key, given[key], types.get(key), budget))

    fingerprint = next(iter(given), None), body.fingerprint
    return metadata.store_documents(caller.database, caller.origin, given, fingerprint, make)
