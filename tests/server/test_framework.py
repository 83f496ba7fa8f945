"""A new route works as FastAPI's manual says, and needs to know nothing of large documents."""

import json
from contextlib import asynccontextmanager, nullcontext

import httpx
import pytest
from fastapi import Depends, HTTPException, Response
from starlette.middleware.trustedhost import TrustedHostMiddleware

from zarrbase.catalog.settings import Settings
from zarrbase.server.app import Options, create_app
from zarrbase.server.http import plain_routes, routes
from zarrbase.server.http.context import Caller

TOKEN = {"authorization": "Bearer secret"}


@pytest.fixture
def app(catalog, origin, tmp_path, monkeypatch):
    # A server does not wait for gc's thread, whose connection would outlast the test.
    monkeypatch.setattr("zarrbase.server.gc_schedule.running", nullcontext)
    return create_app(Settings(tmp_path / "data", catalog.database.name), Options())


@asynccontextmanager
async def client_of(app, **options):
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://lab", **options)
    async with app.router.lifespan_context(app), http:
        yield http


def deny():
    raise HTTPException(403, "denied")


async def test_dependencies_hold_even_among_the_plain_routes(app):
    router = routes.router("New")

    @router.get("/denied", dependencies=[Depends(deny)])
    async def denied():
        return Response()

    @router.get("/name")
    def name(caller: Caller, times: int = 1):
        return caller.user.name * times

    app.router.routes += plain_routes.of(router)
    app.include_router(router)
    async with client_of(app) as http:
        assert (await http.get("/api/v1/denied", headers=TOKEN)).json()["error"][
            "code"
        ] == "forbidden"
        assert (await http.get("/api/v1/name?times=2", headers=TOKEN)).json() == "adminadmin"
        assert (await http.get("/api/v1/name?time=2", headers=TOKEN)).status_code == 400
        assert (await http.get("/api/v1/name")).status_code == 401


async def test_middleware_sees_every_route(app):
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["lab"])
    async with client_of(app, headers=TOKEN) as http:
        for url, status in (("/api/v1/whoami", 200), ("/zarr/k", 404), ("/tokens", 200)):
            assert (await http.get(url, headers={"host": "lab"})).status_code == status
            assert (await http.get(url, headers={"host": "other"})).text == "Invalid host header"


async def test_an_unexpected_failure_has_the_error_shape_and_an_id(app):
    app.get("/broken")(lambda: 1 / 0)
    async with client_of(app) as http:
        reply = await http.get("/broken")
    assert reply.status_code == 500
    assert reply.headers["x-request-id"] in reply.json()["error"]["message"]


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_a_body_is_json_whatever_its_content_type(http, path, content_type):
    headers = {"content-type": content_type} if content_type else {}
    body = json.dumps({"under": path})
    assert http.post("/api/v1/search/count", content=body, headers=headers).json() == {"count": 0}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"limit": "5"}', "limit: Input should be a valid integer"),
        ('{"querry": ""}', "querry: Extra inputs"),
        ("{", "not valid application/json"),
        ("[]", "must be an object"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(http, body, cause):
    reply = http.post("/api/v1/search", content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid")
    assert cause in reply.json()["error"]["message"]


def test_a_body_is_judged_after_its_token_and_by_the_limits(http):
    asked = {"content": "[" * 100_000, "headers": {"content-type": "application/json"}}
    assert http.post("/api/v1/search", **asked).json()["error"]["code"] == "limit"
    asked["headers"]["authorization"] = "Bearer wrong"
    assert http.post("/api/v1/search", **asked).status_code == 401
