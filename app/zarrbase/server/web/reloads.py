"""Leads a browser back to a form's page when it fetches the URL that the form was sent to."""

from collections.abc import Callable

from fastapi import Request, Response

from zarrbase.server.http import routes
from zarrbase.server.web import renderer, visits

router = visits.router()

# The first part of each URL that only takes forms, and the page that has the form.
_PAGES = {"edit": "browse", "delete": "browse", "tag": "history", "undo": "history"}
_PAGES |= {"link": "sharing"}


def _leading_to(page: str) -> Callable[[Request], Response]:
    def back_to_page(request: Request) -> Response:
        return renderer.redirect(renderer.urls_of(request)(page, request.path_params.get("path")))

    return back_to_page


for _form, _page in _PAGES.items():
    router.add_api_route(f"/{_form}/{routes.PATH}", _leading_to(_page))
router.add_api_route("/tokens/revoke", _leading_to("tokens"))
router.add_api_route("/sso/connect", _leading_to("tokens"))
router.add_api_route("/sso/invitation", _leading_to("sign-in"))
router.add_api_route("/sign-out", _leading_to(""))
