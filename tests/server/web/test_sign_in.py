import httpx
import numpy as np
import pytest
import sqlalchemy as sa
import zarr

from tests.conftest import new_user, settings_of
from tests.support.visitor import Visitor, parsed, text_of
from zarrbase.catalog.db.schema import sessions


def test_the_cookie_is_guarded_and_holds_no_token(server):
    with Visitor(server.url, None) as visitor:
        plain = visitor.post("/sign-in", data={"token": f" {server.token}\n"})
        cookie = plain.headers["set-cookie"]
        assert ("HttpOnly" in cookie, "SameSite=lax" in cookie) == (True, True)
        assert ("Secure" in cookie, server.token in cookie) == (False, False)
        origin = {"origin": server.url.replace("http", "https")}
        behind_tls = visitor.post("/sign-in", data={"token": server.token}, headers=origin)
        assert "Secure" in behind_tls.headers["set-cookie"]


def test_the_cookie_opens_no_stored_bytes_and_no_api(visitor, store, http, path):
    store.store_bytes("page.html", b"<script>alert(1)</script>")
    assert visitor.get(f"/zarr/{path}/page.html").status_code == 401
    assert visitor.get("/api/v1/whoami").status_code == 401
    headers = http.get(f"/zarr/{path}/page.html").headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("url", ["/", "/sign-in", "/browse/none", "/nowhere", "/browse/a?start=x"])
def test_every_page_has_a_strict_policy(visitor, url):
    headers = visitor.get(url, headers={"accept": "text/html"}).headers
    assert headers["content-type"] == "text/html; charset=utf-8"
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"


def test_a_form_must_come_from_the_sessions_own_page(visitor, server, lab, store, path):
    zarr.create_group(store)
    url, good = f"/delete/{path}", {"csrf": visitor.csrf}
    with Visitor(server.url, server.token) as other:
        forms = [({}, {}), ({"csrf": other.csrf}, {}), ({"csrf": "é"}, {})]
    forms += [(good, {"origin": origin}) for origin in ("null", "http://127.0.0.1:1")]
    forms += [(good, {"sec-fetch-site": site}) for site in ("cross-site", "same-site")]
    assert {visitor.post(url, data=f, headers=h).status_code for f, h in forms} == {403}
    forged = visitor.post("/sign-in", data={"token": server.token}, headers={"origin": "null"})
    assert forged.status_code == 403
    assert lab.node(path).kind == "group"
    assert visitor.post(url, data=good, headers={"origin": server.url}).status_code == 303


def test_a_session_ends_with_its_token_by_signing_out_and_in_time(own_server, own_lab):
    token = own_lab.create_token(name="laptop")
    with Visitor(own_lab.url, token) as visitor:
        own_lab.revoke_token("laptop")
        assert visitor.get("/").status_code == 401
    with Visitor(own_lab.url, own_server.token) as visitor:
        kept = dict(visitor.cookies)
        visitor.submit("/sign-out")
        assert not visitor.cookies
        visitor.cookies = kept
        assert visitor.get("/").status_code == 401
    with Visitor(own_lab.url, own_server.token) as visitor:
        with settings_of(own_server).existing() as catalog, catalog.database.setup() as sql:
            sql.execute(sessions.update().values(expires=sa.func.clock_timestamp()))
        assert visitor.get("/").status_code == 401


def test_a_link_signs_in_once_and_is_no_token(lab, path, command):
    zarr.create_group(lab.store(f"{path}/a b?"))
    link = command("web", f"{path}/a b?")[1].strip()
    ticket = httpx.URL(link).params["ticket"]
    with Visitor(lab.url, None) as first, Visitor(lab.url, None) as second:
        as_token = first.get("/api/v1/whoami", headers={"authorization": f"Bearer {ticket}"})
        as_cookie = first.get("/", headers={"cookie": f"zarrbase-{first.base_url.port}={ticket}"})
        assert as_token.status_code == 401
        assert "Sign out" not in as_cookie.text
        asked = first.get(link, headers={"sec-fetch-site": "cross-site"})
        assert (parsed(asked).select_one("[name=ticket]")["value"], first.cookies) == (ticket, {})
        assert first.texts(link, "h1, .who") == ["admin", "a b?"]
        assert "has been used" in text_of(second.page(link, 401))


@pytest.mark.parametrize(
    "target", ["//example.org", "/\\example.org", "https://example.org", "/\t/a"]
)
def test_signing_in_never_leads_to_another_site(server, target):
    with Visitor(server.url, None) as visitor:
        reply = visitor.post("/sign-in", data={"token": server.token, "next": target})
    assert reply.headers["location"] == "/"


def test_a_stranger_is_asked_to_sign_in_unless_a_folder_is_public(own_lab):
    for name in ("open", "closed"):
        zarr.create_array(own_lab.store(f"{name}/a"), data=np.arange(3), attributes={name: 1})
    with Visitor(own_lab.url, None) as visitor:
        asked = visitor.page("/browse/open?after=a", 401)
        assert asked.select_one("[name=next]")["value"] == "/browse/open?after=a"
        own_lab.grant("public", "open", "read")
        assert visitor.texts("/", "tbody th") == ["open"]
        assert visitor.page("/preview/open/a").select("svg path")
        assert not visitor.page("/browse/open/a").select("form[method=post], .tabs")
        for url in ("/browse/closed", "/history/open", "/trash/open", "/sharing/open", "/tokens"):
            visitor.page(url, 401)
        assert visitor.submit("/delete/open").status_code == 401


def test_no_page_tells_of_what_is_hidden(lab, path):
    for name in ("mine", "hidden"):
        zarr.create_array(lab.store(f"{path}/{name}"), data=np.arange(3), attributes={name: name})
    zarr.create_group(lab.store(path), attributes={"hidden": 1})
    lab.copy(f"{path}/hidden", f"{path}/hidden2")
    lab.delete(f"{path}/hidden2")
    lab.grant(new_user(lab, {}).user, f"{path}/hidden", "read")
    with Visitor(lab.url, new_user(lab, {f"{path}/mine": "admin"}).endpoint.token) as visitor:
        views = [f"/{view}/{path}" for view in ("browse", "history", "trash", "sharing")]
        for url in (*views, "/search", "/facets", "/suggestions"):
            assert "hidden" not in text_of(visitor.page(url)), url
        assert visitor.texts("/facets", ".total") == ["1 dataset"]
