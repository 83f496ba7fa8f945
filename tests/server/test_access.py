"""Every route, as each kind of caller. A new route fails here until it has a rule."""

import json
import struct
from dataclasses import dataclass

import httpx
import numpy as np
import pytest
import zarr
from fastapi.routing import iter_route_contexts

import zarrbase
from tests.conftest import new_user
from tests.support.visitor import Visitor
from zarrbase.catalog.settings import Settings
from zarrbase.server.app import Options, create_app

pytestmark = pytest.mark.databases("postgres")

CALLERS = ["stranger", "neighbour", "reader", "writer", "owner"]
# The first of the CALLERS who may.
OPEN, USER, READ, WRITE, SHARE, ADMIN = range(6)
GROUP = {"zarr_format": 3, "node_type": "group"}


@dataclass
class Rule:
    """In a request, `$` is the folder and `~` the caller's name."""

    least: int
    url: str
    body: object = None
    status: int | None = None  # Where an allowed request fails for another reason.
    barred: int | None = None  # One who may not, though they rank higher.


def framed(key):
    header = json.dumps({"writes": [{"key": key}]})
    return lambda fill: struct.pack("<i", len(fill(header))) + fill(header).encode()


RULES = {
    "GET /healthz": Rule(OPEN, ""),
    "GET /readyz": Rule(OPEN, ""),
    "GET /metrics": Rule(USER, ""),
    "POST /uploads": Rule(USER, "", barred=READ),
    "GET /openapi.json": Rule(OPEN, ""),
    "OPTIONS /share/{secret}/{key}": Rule(OPEN, "/share/x/k"),
    "OPTIONS /zarr/{key}": Rule(OPEN, "/zarr/$/k"),
    "GET /share/{secret}": Rule(ADMIN, "/share/x"),
    "GET /share/{secret}/{key}": Rule(ADMIN, "/share/x/$/a/zarr.json"),
    "HEAD /share/{secret}/{key}": Rule(ADMIN, "/share/x/$/a/zarr.json"),
    "GET /zarr/{key}": Rule(READ, "/zarr/$/a/zarr.json"),
    "HEAD /zarr/{key}": Rule(READ, "/zarr/$/a/c/0"),
    "PUT /zarr/{key}": Rule(WRITE, "/zarr/$/note", "x"),
    "DELETE /zarr/{key}": Rule(WRITE, "/zarr/$/note"),
    "POST /batch/read": Rule(READ, "", {"reads": [{"key": "$2/x"}, {"key": "$/a/c/0"}]}),
    "POST /batch/write": Rule(WRITE, "", framed("$/note")),
    "POST /batch/metadata": Rule(READ, "", {"keys": ["$2/zarr.json", "$/a/zarr.json"]}),
    "POST /links": Rule(ADMIN, "", {"files": {"$/k": "/none"}}),
    "POST /keys/copy": Rule(WRITE, "", {"keys": {"$/k": "$/a/c/0"}}, 400),
    "GET /linked": Rule(READ, "/linked?path=$"),
    "POST /materialize": Rule(WRITE, "", {"path": "$"}),
    "POST /repoint": Rule(ADMIN, "", {"old": "/a", "new": "/b"}),
    "GET /link-grants": Rule(USER, ""),
    "POST /link-grants": Rule(ADMIN, "", {"holder": "~", "root": "/", "path": "$"}),
    "DELETE /link-grants": Rule(ADMIN, "/link-grants?holder=~&root=/&path=$"),
    "GET /attributes/{path}": Rule(READ, "/attributes/$/a"),
    "PATCH /attributes/{path}": Rule(WRITE, "/attributes/$/a", {"attributes": {"n": 1}}),
    "PUT /attributes/{path}": Rule(WRITE, "/attributes/$/a", {"attributes": {"n": 1}}),
    "GET /attribute-names/{path}": Rule(READ, "/attribute-names/$/a"),
    "GET /attribute/{path}": Rule(READ, "/attribute/$/a?name=n"),
    "PUT /attribute/{path}": Rule(WRITE, "/attribute/$/a?name=~", {"value": 1}),
    "DELETE /attribute/{path}": Rule(WRITE, "/attribute/$/a?name=~"),
    "GET /metadata/{key}": Rule(READ, "/metadata/$/a/zarr.json"),
    "PUT /metadata/{key}": Rule(WRITE, "/metadata/$/g/zarr.json", {"document": GROUP}),
    "POST /metadata": Rule(WRITE, "", {"documents": {"$/g/zarr.json": GROUP}}),
    "GET /extensions": Rule(USER, ""),
    "POST /search": Rule(READ, "", {"under": "$"}),
    "POST /search/wait": Rule(USER, "", {"seconds": 0.01}),
    "POST /search/count": Rule(READ, "", {"under": "$"}),
    "POST /search/facets": Rule(READ, "", {"under": "$", "fields": ["n"]}),
    "GET /search/fields": Rule(READ, "/search/fields?under=$"),
    "GET /nodes": Rule(READ, "/nodes?path=$"),
    "GET /node/{path}": Rule(READ, "/node/$/a"),
    "GET /keys": Rule(READ, "/keys?path=$"),
    "GET /children": Rule(READ, "/children?path=$"),
    "GET /usage": Rule(READ, "/usage?path=$"),
    "POST /usage": Rule(READ, "", {"paths": ["$2", "$"]}),
    "DELETE /keys": Rule(WRITE, "/keys?path=$/g"),
    "GET /transactions": Rule(READ, "/transactions?path=$"),
    "POST /transactions": Rule(WRITE, "", {"path": "$"}),
    "POST /transactions/{transaction}/commit": Rule(USER, "/transactions/0/commit", None, 410),
    "DELETE /transactions/{transaction}": Rule(USER, "/transactions/0"),
    "GET /history": Rule(READ, "/history?path=$"),
    "GET /revision": Rule(READ, "/revision?path=$"),
    "GET /tags": Rule(READ, "/tags?path=$"),
    "POST /tags": Rule(WRITE, "", {"path": "$", "name": "~"}),
    "DELETE /tags": Rule(WRITE, "/tags?path=$&name=~"),
    "GET /diff": Rule(READ, "/diff?path=$&old=1"),
    "GET /watch": Rule(READ, "/watch?path=$&wait=0"),
    "POST /revert": Rule(WRITE, "", {"path": "$/b", "before": 0, "revision": 3}),
    "GET /branches": Rule(READ, "/branches?path=$"),
    "GET /branch": Rule(READ, "/branch?path=$&name=shared"),
    "POST /branches": Rule(WRITE, "", {"path": "$", "name": "~"}),
    "POST /branches/update": Rule(WRITE, "", {"path": "$", "name": "shared"}),
    "POST /merge": Rule(WRITE, "", {"path": "$", "name": "shared"}),
    "DELETE /branches": Rule(WRITE, "/branches?path=$&name=~"),
    "POST /annotate": Rule(
        WRITE, "/annotate?under=$", {"columns": ["path", "by"], "rows": [["a", "~"]]}
    ),
    "PUT /schema": Rule(SHARE, "", {"path": "$", "schema": {}}),
    "GET /schemas": Rule(READ, "/schemas?path=$"),
    "GET /validation": Rule(READ, "/validation?path=$"),
    "DELETE /schema": Rule(SHARE, "/schema?path=$"),
    "PUT /quota": Rule(SHARE, "", {"path": "$/a", "bytes": 9999}),
    "GET /quotas": Rule(READ, "/quotas?path=$"),
    "DELETE /quota": Rule(SHARE, "/quota?path=$/a"),
    "GET /usage/users": Rule(READ, "/usage/users?path=$"),
    "POST /copy": Rule(WRITE, "", {"source": "$/a", "target": "$/~"}),
    "POST /move": Rule(WRITE, "", {"source": "$/~", "target": "$/~2"}),
    "DELETE /node/{path}": Rule(WRITE, "/node/$/~2"),
    "GET /trash": Rule(READ, "/trash?path=$"),
    "POST /restore": Rule(WRITE, "", {"path": "$/~2"}),
    "POST /purge": Rule(ADMIN, "", {"path": "$", "dry_run": True}),
    "POST /gc": Rule(ADMIN, "", {"dry_run": True}),
    "POST /check": Rule(ADMIN, ""),
    "GET /sign-on": Rule(OPEN, ""),
    "GET /audit": Rule(ADMIN, ""),
    "GET /users/{name}": Rule(ADMIN, "/users/admin"),
    "DELETE /users/{name}/accounts": Rule(ADMIN, "/users/admin/accounts", None, 404),
    "POST /invitations": Rule(ADMIN, "", {"user": "invited"}),
    "DELETE /invitations/{name}": Rule(ADMIN, "/invitations/invited"),
    "POST /team-groups": Rule(ADMIN, "", {"team": "none", "groups": []}, 404),
    "GET /whoami": Rule(USER, ""),
    "GET /users": Rule(USER, ""),
    "POST /users": Rule(ADMIN, "", {"name": "new"}),
    "DELETE /users/{name}": Rule(ADMIN, "/users/~"),
    "GET /teams": Rule(USER, ""),
    "POST /teams": Rule(ADMIN, "", {"name": "new"}),
    "DELETE /teams/{name}": Rule(ADMIN, "/teams/none"),
    "PUT /teams/{name}/{user}": Rule(ADMIN, "/teams/none/~"),
    "DELETE /teams/{name}/{user}": Rule(ADMIN, "/teams/none/~"),
    "GET /grants": Rule(SHARE, "/grants?path=$"),
    "POST /grants": Rule(SHARE, "", {"holder": "~", "path": "$/a", "role": "admin"}),
    "DELETE /grants": Rule(SHARE, "/grants?holder=~&path=$/a"),
    "GET /tokens": Rule(ADMIN, "/tokens?user=admin"),
    "GET /share-links": Rule(READ, "/share-links?path=$"),
    "POST /tokens": Rule(READ, "", {"path": "$", "is_link": True, "name": "mine"}),
    "DELETE /tokens": Rule(USER, "/tokens?id=first", None, 404),
    "POST /tickets": Rule(USER, ""),
}
# These are visited with a cookie, and their bodies are forms.
FORMS = "edit", "delete", "tag", "undo", "link"  # A GET of these leads to the form's page.
PAGES = {
    "GET /static/{version}/{name}": Rule(OPEN, "/static/1/site.css"),
    **{f"GET /{form}/{{path}}": Rule(OPEN, f"/{form}/$") for form in FORMS},
    "GET /tokens/revoke": Rule(OPEN, ""),
    "GET /sign-out": Rule(OPEN, ""),
    "GET /sign-in": Rule(OPEN, ""),
    "POST /sign-in": Rule(ADMIN, "", {"token": "unknown"}),
    "GET /": Rule(USER, ""),
    "GET /browse/{path}": Rule(READ, "/browse/$/a"),
    "GET /size/{path}": Rule(READ, "/size/$"),
    "GET /preview/{path}": Rule(READ, "/preview/$/a"),
    "GET /value/{path}": Rule(READ, "/value/$/a"),
    "GET /ends/{path}": Rule(READ, "/ends/$/a"),
    "GET /thumbnail/{path}": Rule(READ, "/thumbnail/$/a"),
    "GET /recent": Rule(USER, ""),
    "GET /branch/{path}": Rule(READ, "/branch/$?name=shared"),
    "POST /branch/{path}": Rule(WRITE, "/branch/$?name=shared", {"id": "none", "seen": "1"}, 400),
    "GET /comparison/{path}": Rule(READ, "/comparison/$/a?name=shared"),
    "POST /undo/{path}": Rule(WRITE, "/undo/$", {"revision": "1", "before": "1"}, 400),
    "GET /search.csv": Rule(READ, "/search.csv?under=$"),
    "GET /search": Rule(READ, "/search?under=$"),
    "GET /facets": Rule(READ, "/facets?under=$"),
    "GET /suggestions": Rule(READ, "/suggestions?under=$"),
    "POST /edit/{path}": Rule(WRITE, "/edit/$/a", {"name": "by ~", "value": "1"}),
    "GET /annotate/{path}": Rule(WRITE, "/annotate/$"),
    "POST /annotate/{path}": Rule(WRITE, "/annotate/$", {}, 400),
    "GET /history/{path}": Rule(READ, "/history/$"),
    "POST /history/{path}": Rule(WRITE, "/history/$", {"revision": "999999", "seen": "1"}, 400),
    "POST /tag/{path}": Rule(WRITE, "/tag/$", {"name": "by-~"}),
    "GET /trash/{path}": Rule(READ, "/trash/$"),
    "POST /delete/{path}": Rule(WRITE, "/delete/$/~2", {}),
    "POST /trash/{path}": Rule(WRITE, "/trash/$/none", {"revision": "1"}, 404),
    "GET /sharing/{path}": Rule(READ, "/sharing/$"),
    "POST /sharing/{path}": Rule(SHARE, "/sharing/$/a", {"holder": "~", "role": "read"}),
    "POST /link/{path}": Rule(READ, "/link/$", {}),
    "GET /people": Rule(ADMIN, "/people?user=admin"),
    "POST /people": Rule(ADMIN, "", {"action": "create team", "team": "by-page"}),
    "GET /people/tokens": Rule(ADMIN, ""),
    "GET /people/audit": Rule(ADMIN, ""),
    "GET /invitation": Rule(OPEN, "", None, 410),
    "POST /invitation": Rule(OPEN, "", {}, 410),
    "GET /approve": Rule(USER, f"/approve?key={'A' * 43}"),
    "POST /approve": Rule(USER, "", {"key": ""}, 400),
    "GET /sso/start": Rule(OPEN, "", None, 404),
    "GET /sso/callback": Rule(OPEN, "", None, 404),
    "GET /sso/invitation": Rule(OPEN, ""),
    "POST /sso/invitation": Rule(OPEN, "", {}, 404),
    "GET /sso/connect": Rule(OPEN, ""),
    "POST /sso/connect": Rule(USER, "", {}, 404),
    "GET /tokens": Rule(USER, ""),
    "POST /tokens": Rule(USER, "", {"name": "new", "role": "read"}),
    "POST /tokens/revoke": Rule(USER, "", {"id": "first"}, 404),
    "POST /sign-out": Rule(USER, "", {}),
}


def test_every_url_that_takes_a_form_can_be_reloaded():
    pairs = [route.split() for route in PAGES]
    assert {path for _, path in pairs} == {path for method, path in pairs if method == "GET"}


def test_every_route_has_a_rule(tmp_path):
    routes = list(iter_route_contexts(create_app(Settings(tmp_path), Options()).routes))
    found = {f"{m} {r.path_format.removeprefix('/api/v1')}" for r in routes for m in r.methods}
    # A HEAD without a rule of its own runs the endpoint of its GET.
    assert found - {name.replace("GET ", "HEAD ") for name in found} <= {*RULES, *PAGES}
    assert {*RULES, *PAGES} <= found


def is_kept(rule, rank, reply, refusal):
    allowed = [rule.status] if rule.status else [200, 204, 303]
    return reply.status_code in (allowed if rule.least <= rank != rule.barred else [refusal])


def test_every_route_keeps_its_rule(own_server, own_lab):
    zarr.create_array(own_lab.store("xrd/a"), data=np.arange(3), attributes={"n": 0})
    own_lab.store("xrd/b").store_bytes("k", b"")
    own_lab.branch("xrd", "shared")
    roles = {"reader": "read", "writer": "write", "owner": "admin"}
    labs = {name: new_user(own_lab, {"xrd": role, "xrd2": "read"}) for name, role in roles.items()}
    labs["neighbour"] = new_user(own_lab, {"xrd2": "admin", "xr": "admin"})
    wrong, secrets = [], []
    for rank, caller in enumerate(CALLERS):
        lab = labs.get(caller)
        headers = {"authorization": f"Bearer {lab.endpoint.token}"} if lab else {}

        def fill(text, name=lab.user if lab else "none"):
            return text.replace("$", "xrd").replace("~", name)

        with httpx.Client(base_url=own_server.url, headers=headers, trust_env=False) as http:
            for route, rule in RULES.items():
                method, url = route.split()[0], fill(rule.url or route.split()[1])
                is_api = not url.startswith(
                    ("/zarr", "/share/", "/healthz", "/readyz", "/metrics", "/openapi")
                )
                body = rule.body(fill) if callable(rule.body) else fill(json.dumps(rule.body))
                reply = http.request(
                    method,
                    "/api/v1" * is_api + url,
                    content=body if rule.body else None,
                    headers={"content-type": "application/json"},
                )
                refusal = 401 if lab is None or url.startswith("/share/") else 403
                if not is_kept(rule, rank, reply, refusal):
                    wrong.append((caller, route, reply.status_code, reply.text[:200]))
        with Visitor(own_server.url, lab and lab.endpoint.token) as visitor:
            secrets += visitor.cookies.values()
            for route, rule in PAGES.items():
                url = fill(rule.url or route.split()[1])
                form = json.loads(fill(json.dumps(rule.body)))
                reply = visitor.get(url) if form is None else visitor.submit(url, **form)
                if not is_kept(rule, rank, reply, 401 if not lab or url == "/sign-in" else 403):
                    wrong.append((caller, route, reply.status_code))
    assert wrong == []
    own_server.stop()
    secrets += [own_server.token, *(lab.endpoint.token for lab in labs.values())]
    logs = own_server.log.read_text()
    assert "Serving at" in logs
    assert not any(secret in logs for secret in secrets)


def test_a_link_reads_one_folder_from_any_page_until_it_is_revoked(lab, http, path):
    zarr.create_array(lab.store(f"{path}/a"), data=np.arange(3, dtype="u1"), compressors=None)
    lab.store(path).store_bytes("other", b"x")
    url = lab.share(f"{path}/a", name=path)
    with httpx.Client(trust_env=False) as browser:
        found = browser.get(f"{url}/c/0", headers={"range": "bytes=1-"})
        absent, asked = browser.get(f"{url}/c/1"), browser.options(f"{url}/c/0")
        assert (found.content, absent.status_code) == (b"\1\2", 404)
        assert {r.headers["access-control-allow-origin"] for r in (found, absent, asked)} == {"*"}
        assert browser.get(f"{url}/%2e%2e/other").status_code == 400
        assert browser.put(f"{url}/c/0", content=b"x").status_code == 405
        assert browser.get(f"{lab.url}/share/{lab.endpoint.token}/{path}/other").status_code == 401
        with pytest.raises(zarrbase.AccessError):
            zarrbase.connect(lab.url, url.rpartition("/")[2]).ls(f"{path}/a").__next__()
        lab.revoke_token(path)
        assert browser.get(f"{url}/c/0").status_code == 401


def test_a_chunks_guard_tells_nothing_of_a_hidden_node(lab, path):
    ana = new_user(lab, {f"{path}/mine": "write"})
    guard = {"node": f"{path}/hidden/zarr.json", "identity": 1, "call": 1}
    header = json.dumps({"writes": [{"key": f"{path}/mine/c", "guard": guard}]}).encode()
    reply = httpx.post(
        f"{lab.url}/api/v1/batch/write",
        content=struct.pack("<i", len(header)) + header,
        headers={"authorization": f"Bearer {ana.endpoint.token}"},
        trust_env=False,
    )
    assert reply.status_code == 403


@pytest.mark.parametrize("name", ["public", "Ana", "", "a/b", "a\x00", "\ud800", "a" * 101])
def test_a_bad_name_is_refused(lab, name):
    with pytest.raises(zarrbase.InvalidError):
        lab.create_user(name)


def test_a_reads_array_tells_nothing_of_a_hidden_node(lab, path):
    theirs = new_user(lab, {f"{path}/mine": "read"})
    arrays = [{"node": f"{path}/hidden/zarr.json", "identity": 1}]
    reply = httpx.post(
        f"{lab.url}/api/v1/batch/read",
        json={"reads": [{"key": f"{path}/mine/c"}], "arrays": arrays},
        headers={"Authorization": f"Bearer {theirs.endpoint.token}"},
        trust_env=False,
    )
    assert reply.status_code == 403
