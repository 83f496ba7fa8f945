"""The dependencies of the pages: the visitor of a session, and a form that came from our pages.

Only the pages accept the session cookie. The API and /zarr never do.
"""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, cast
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from starlette.formparsers import MultiPartException, MultiPartParser

from zarrbase import limits
from zarrbase.catalog.accounts import sessions
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.auth.access import WRITE
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import AccessError, InvalidError
from zarrbase.formats import keys
from zarrbase.formats.wire.cell_merges import CellMerger
from zarrbase.server.http import bodies, routes, telemetry
from zarrbase.server.http.context import Context, bearer_of, catalog_of
from zarrbase.server.previews.workers import PreviewWorkers
from zarrbase.server.web import renderer
from zarrbase.server.web.urls import Urls


class Form(dict[str, str]):
    """The fields of a form. A field that was not sent is empty."""

    def __missing__(self, name: str) -> str:
        return ""

    def number(self, name: str) -> int:
        if not (self[name].isascii() and self[name].isdigit() and len(self[name]) < 19):
            raise InvalidError(f"the form needs a number as {name}")
        return int(self[name])


@dataclass(frozen=True, slots=True, kw_only=True)
class Visit(Context):
    """The context of a page. `session` is empty for the public, and for a token in a header."""

    request: Request
    session: str

    @property
    def csrf(self) -> str:
        """The secret that this session's forms carry, which another site cannot know."""
        return self.session and hmac.digest(self.session.encode(), b"form", "sha256").hex()

    @property
    def nonce(self) -> str:
        """A new value for a form, by which the same form is known if it is sent twice."""
        return secrets.token_hex(16)

    @property
    def previews(self) -> PreviewWorkers:
        return cast("PreviewWorkers", self.request.app.state.previews)

    @property
    def merge_workers(self) -> CellMerger:
        return cast("CellMerger", self.request.app.state.merge_workers)

    @property
    def url(self) -> Urls:
        return renderer.urls_of(self.request)

    @property
    def address(self) -> str:
        """The server's URL, as this visitor reaches it."""
        return str(self.request.base_url).rstrip("/")

    def page(self, template: str, /, **context: Any) -> Response:
        """Render a template. An `error` in the context gives the status, unless it is raised."""
        if isinstance(error := context.get("error"), AccessError):
            raise error
        return renderer.page(self.request, template, error.status if error else 200, **context)


router: Callable[[], APIRouter] = partial(routes.router, renderer.TAG, "", is_api=False)


def _visitor(request: Request) -> Visit:
    catalog = catalog_of(request)
    session = request.cookies.get(cookie_name(request), "")
    user = sessions.user_of(catalog.database, session) if session else None
    visit = request.scope[renderer.VISIT] = Visit(
        catalog,
        Origin(user or authentication.authenticate(catalog.database, bearer_of(request))),
        request=request,
        session=session if user else "",
    )
    request.scope[telemetry.USER] = visit.user.name
    return visit


async def _body(request: Request, limit: int) -> bytes:
    if is_from_elsewhere(request):
        raise AccessError("a form from another site is refused")
    pieces, _ = await bodies.next_pieces(request.receive, limit + 1)
    limits.check("the form", sum(map(len, pieces)), limit)
    return b"".join(pieces)


async def _form(request: Request) -> Form:
    body = await _body(request, limits.FORM_BYTES)
    try:
        pairs = parse_qsl(body.decode(), max_num_fields=100, errors="strict")
    except ValueError:
        raise InvalidError("the body is not a form in UTF-8") from None
    form = Form((name, value.replace("\r\n", "\n")) for name, value in pairs)
    request.scope[renderer.UNSAVED] = form["value"]
    return form


Visitor = Annotated[Visit, Depends(_visitor)]
PostedForm = Annotated[Form, Depends(_form)]


async def _submitter(form: PostedForm, visit: Visitor) -> Visit:
    visit.rights.require_member("a form")
    if not hmac.compare_digest(form["csrf"].encode(), visit.csrf.encode()):
        raise AccessError("this form is from another session; reload its page and try again")
    # A double click or a reload then repeats the first reply, and changes nothing more.
    sent = repr([visit.request.scope["raw_path"], *form.items()]).encode()
    key = hashlib.sha256(sent).hexdigest() if form["nonce"] else None
    return replace(visit, origin=replace(visit.origin, idempotency_key=key))


Submitter = Annotated[Visit, Depends(_submitter)]  # A user who has sent a form of their session.


async def _uploaded(request: Request, visit: Visitor, path: str) -> Form:
    """Read a form with files. Each is given in base64, and its file name as `NAME.name`."""
    visit.rights.require(WRITE, keys.clean_path(path))  # Before the body is read.
    body, form = await _body(request, limit := 3 * limits.SHEET_BYTES), Form()

    async def whole() -> AsyncGenerator[bytes]:
        yield body

    try:
        parser = MultiPartParser(request.headers, whole(), max_fields=100, max_part_size=limit)
        for name, part in (await parser.parse()).items():
            if isinstance(part, str):
                form[name] = part
            else:
                form[name] = base64.b64encode(await part.read()).decode()
                form[f"{name}.name"] = part.filename or ""
                await part.close()
    except MultiPartException, KeyError, ValueError:
        raise InvalidError("the body is not a form with a file") from None
    await _submitter(form, visit)
    return form


UploadedForm = Annotated[Form, Depends(_uploaded)]  # From a user's own session, as for Submitter.


def is_from_elsewhere(request: Request) -> bool:
    # Browsers send Sec-Fetch-Site only over HTTPS and to localhost.
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def cookie_name(request: Request) -> str:
    """Return the session cookie's name, which has the port because cookies ignore ports."""
    port = re.search(r"(?<=:)[0-9]+$", request.headers.get("host", ""))
    return f"zarrbase-{port[0]}" if port else "zarrbase"
