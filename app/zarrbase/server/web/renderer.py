"""Renders templates as responses, with the headers that keep users' text from running."""

import json
from typing import Any
from urllib.parse import quote

import jinja2
from fastapi import Request, Response

from zarrbase.catalog.auth import access
from zarrbase.formats import keys, labels
from zarrbase.server.sign_on_options import SignOn
from zarrbase.server.web import assets, values
from zarrbase.server.web.urls import Urls

TAG = "Pages"
VISIT = "zarrbase.visit"  # The key in the ASGI scope for the Visit, once that is known.
UNSAVED = "zarrbase.unsaved"  # The key for what the user typed, which an error page shows.
PAGE_ITEMS = 100

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": _POLICY,
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_templates.globals |= {"unsaved": None, "version": assets.VERSION, "keys": keys, "access": access}
_templates.globals["page_items"] = PAGE_ITEMS
_templates.filters |= {
    "counted": labels.counted,
    "cut": labels.cut,
    "ends": values.ends,
    "extents": labels.extents,
    "json": json.dumps,
    "size": labels.size_text,
    "number": "{:,}".format,
    "brief": values.brief,
    "sides": values.sides,
    "cell": values.cell,
    "regions": labels.regions,
    "percent": "{:.3%}".format,
    "timestamp": values.timestamp,
    "shape": values.shape,
    "quoted": quote,
}


def urls_of(request: Request) -> Urls:
    return Urls(request.scope.get("root_path", ""))


def sign_on_of(request: Request) -> SignOn | None:
    found: SignOn | None = request.app.state.sign_on
    return found


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    """Render a template. It also gets `url`, and `visit`, which is None before authentication."""
    context["has_sign_on"] = sign_on_of(request) is not None
    text = _templates.get_template(f"{template}.html").render(
        context, url=urls_of(request), visit=request.scope.get(VISIT), here=here(request)
    )
    return Response(text.encode(errors="backslashreplace"), status, HEADERS, "text/html")


def redirect(url: str) -> Response:
    return Response(status_code=303, headers={**HEADERS, "location": url})


def here(request: Request) -> str:
    """Return the URL to come back to after signing in, without the server's prefix."""
    path = request.scope["raw_path"].decode("latin-1").removeprefix(urls_of(request).base)
    query = request.scope["query_string"].decode("latin-1")
    return f"{path}{'?' * bool(query)}{query}" if request.method == "GET" else "/"
