"""How a page reaches the catalog: as the user of a session, and for a form only from our pages.

The cookie counts on these pages alone. The API and /zarr never take it.
"""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response

from zarrbase import limits
from zarrbase.catalog.accounts import sessions
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import AccessError, InvalidError, ZarrbaseError
from zarrbase.server.http import context as calls
from zarrbase.server.http import routes, telemetry
from zarrbase.server.http.context import Call
from zarrbase.server.web import renderer
from zarrbase.server.web.urls import Urls


class Form(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return ""

    def number(self, name: str) -> int:
        if not (self[name].isascii() and self[name].isdigit() and len(self[name]) < 19):
            raise InvalidError(f"the form needs a number as {name}")
        return int(self[name])


@dataclass(frozen=True, slots=True, kw_only=True)
class Visit(Call):
    """`session` is empty for the public, and for a request with a token in its header."""

    request: Request
    session: str

    @property
    def csrf(self) -> str:
        """What the session's forms carry, which another site cannot know."""
        return self.session and hmac.digest(self.session.encode(), b"form", "sha256").hex()

    @property
    def url(self) -> Urls:
        return renderer.urls_of(self.request)

    @property
    def address(self) -> str:
        """The server's URL, as this visitor reaches it."""
        return str(self.request.base_url).rstrip("/")

    def page(self, template: str, /, **context: Any) -> Response:
        """An `error` in the context gives the status."""
        status = context["error"].status if context.get("error") else 200
        return renderer.page(self.request, template, status, **context)


router: Callable[[], APIRouter] = partial(routes.router, renderer.TAG, "", is_api=False)


async def show[T](request: Request, work: Callable[[Visit], T]) -> T:
    """Do `work` off the event loop. Raises AuthenticationError if there is nothing to see."""
    return await calls.in_thread(lambda: work(_admit(request)))


async def act(
    request: Request,
    work: Callable[[Visit, Form], Response | str],
    again: Callable[[Visit, Form, ZarrbaseError], Response] | None = None,
) -> Response:
    """Take a form. `work` gives a page, or a URL to go to. If it is refused, `again` shows why."""
    form = await form_of(request)
    request.scope[renderer.UNSAVED] = form["value"]

    def checked(visit: Visit) -> Response:
        visit.rights.require_member("a form")
        if not hmac.compare_digest(form["csrf"].encode(), visit.csrf.encode()):
            raise AccessError("this form is from another session; reload its page and try again")
        try:
            done = work(visit, form)
        except ZarrbaseError as error:
            if again is None or isinstance(error, AccessError):
                raise
            return again(visit, form, error)
        return renderer.redirect(done) if isinstance(done, str) else done

    return await show(request, checked)


async def form_of(request: Request) -> Form:
    """Raises AccessError if another site sent it."""
    if is_from_elsewhere(request):
        raise AccessError("a form from another site is refused")
    pieces, _ = await calls.receive(request, limits.FORM_BYTES + 1)
    limits.check("the form", sum(map(len, pieces)), limits.FORM_BYTES)
    try:
        pairs = parse_qsl(b"".join(pieces).decode(), max_num_fields=100, errors="strict")
    except ValueError:
        raise InvalidError("the body is not a form in UTF-8") from None
    return Form((name, value.replace("\r\n", "\n")) for name, value in pairs)


def is_from_elsewhere(request: Request) -> bool:
    # Browsers send Sec-Fetch-Site only over HTTPS and to localhost.
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def cookie_name(request: Request) -> str:
    """Browsers do not keep ports apart, so the name does."""
    port = re.search(r"(?<=:)[0-9]+$", request.headers.get("host", ""))
    return f"zarrbase-{port[0]}" if port else "zarrbase"


def _admit(request: Request) -> Visit:
    catalog = calls.catalog_of(request)
    session = request.cookies.get(cookie_name(request), "")
    user = sessions.user_of(catalog.database, session) if session else None
    visit = request.scope[renderer.VISIT] = Visit(
        catalog,
        Origin(user or authentication.authenticate(catalog.database, calls.bearer_of(request))),
        request=request,
        session=session if user else "",
    )
    request.scope[telemetry.USER] = visit.user.name
    return visit
