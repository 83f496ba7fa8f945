"""Whole metadata documents, with typed attributes."""

from typing import Annotated, Any

from fastapi import Query, Request, Response

from zarrbase.catalog.write import metadata
from zarrbase.errors import InvalidError
from zarrbase.formats.metadata import codec_pairs, documents
from zarrbase.server.http import context, envelopes, routes, typed_messages
from zarrbase.server.http.context import Call
from zarrbase.server.http.typed_messages import Body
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
    form = typed_messages.form_for(request)
    return await context.run(
        request,
        lambda call: typed_messages.reply(request, _load(call, key, attributes, form), form),
        only="looks",
    )


@router.put(f"/metadata/{routes.KEY}", openapi_extra=typed_messages.openapi(takes=_DOCUMENT))
async def put_document(request: Request, key: str) -> Response:
    """Replace a document and its types."""

    def work(call: Call, body: Body) -> int | None:
        return _store(call, body, {key: body.members["document"]}, {key: body.get("types", dict)})

    return await typed_messages.write(request, {"document"}, {"types"}, work)


@router.post("/metadata", openapi_extra=typed_messages.openapi(takes=_DOCUMENTS))
async def put_documents(request: Request) -> Response:
    """Replace many documents as one revision: all of them, or none."""

    def work(call: Call, body: Body) -> int | None:
        return _store(call, body, body.get("documents", dict), body.get("types", dict))

    return await typed_messages.write(request, {"documents"}, {"types"}, work)


@router.post("/batch/metadata", openapi_extra=typed_messages.openapi(_DOCUMENTS, _KEYS))
async def get_documents(request: Request) -> Response:
    """Read the documents at those of the keys that have one, as they all were at one moment."""

    def work(call: Call, body: Body, form: str) -> dict[str, Any]:
        found = metadata.load_documents(call.database, call.scope, body.get("keys", list))
        if form != media_types.JSON:
            return {"documents": {document.key: document.values() for document in found}}
        return {
            "documents": {document.key: document.content for document in found},
            "types": {document.key: document.types for document in found},
        }

    return await typed_messages.exchange(request, {"keys"}, set(), work)


@router.get("/extensions", response_model=codec_pairs.Table)
async def list_extensions(request: Request) -> Response:
    """Say which data type goes with which codec, and where each is specified."""
    return await envelopes.answer(request, lambda _: codec_pairs.table())


def _load(call: Call, key: str, attributes: bool, form: str) -> dict[str, Any] | bytes:
    if attributes and form == media_types.JSON:
        text, types = metadata.load_text(call.database, call.scope, key)
        return f'{{"document":{jsontext.strict(text)},"types":{types or "{}"}}}'.encode()
    document = metadata.load_document(call.database, call.scope, key)
    return {"document": document.values() if attributes else document.structure}


def _store(call: Call, body: Body, given: dict[str, Any], types: dict[str, Any]) -> int | None:
    for key in types.keys() - given.keys():
        raise InvalidError(f"{key!r} has types but no document")
    budget = Budget()

    def make(key: str) -> documents.Document:
        return codec_pairs.check(documents.from_values(key, given[key], types.get(key), budget))

    fingerprint = next(iter(given), None), body.fingerprint
    return metadata.store_documents(call.database, call.origin, given, fingerprint, make)
