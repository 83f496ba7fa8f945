import re
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin

import pytest
from joserfc.jwk import RSAKey

import zarrbase
from tests.conftest import start_server
from tests.support.provider import QUIET_MOCK, Provider
from tests.support.visitor import Visitor, hidden, parsed, text_of

pytestmark = QUIET_MOCK


@pytest.fixture
def provider():
    with closing(Provider()) as running:
        yield running


@pytest.fixture
def own_server(request, tmp_path, database, provider):
    """The provider's group `physics` fills the team `beamline`, which may write to `xrd`."""
    options = [*provider.options, *["--prefix", "/lab"] * (database == "postgres")]
    with start_server(request, tmp_path / "server", database, "directory", *options) as server:
        lab = zarrbase.connect(server.url, server.token)
        lab.create_team("beamline")
        lab.set_groups("beamline", ["physics"])
        lab.grant("beamline", "xrd", "write")
        yield server


@pytest.fixture
def sign_in(own_server, provider):
    """Signs in with a new browser, and returns the user's name or else the page's complaint."""

    def run(subject, start=lambda browser: browser.get("/sso/start"), token=None):
        with Visitor(own_server.url, token) as browser:
            reply = browser.get(provider.callback_for(start(browser), subject))
            if reply.status_code == 303:
                return browser.texts("/", ".who")[0]
            assert reply.status_code in (401, 403, 410)
            assert token or not browser.cookies
            return text_of(parsed(reply).select_one(".problem"))

    return run


def accepting(link):
    def start(browser):
        return browser.post("/sso/invitation", data=hidden(browser.page(link).form))

    return start


@pytest.mark.databases("sqlite", "postgres")
def test_groups_fill_teams_at_each_sign_in(own_lab, provider, sign_in):
    provider.describe("s1", preferred_username="Ána Silva", groups=["physics", "other"])
    assert sign_in("s1") == "ana-silva"
    found = own_lab.access("ana-silva")
    assert (found.teams, [grant.path for grant in found.grants]) == (["beamline"], ["xrd"])
    assert abs(found.tokens[0].expires - datetime.now(UTC) - timedelta(30)) < timedelta(minutes=5)
    with pytest.raises(zarrbase.InvalidError, match="a group of the identity provider"):
        own_lab.remove_member("beamline", "ana-silva")
    own_lab.create_team("friends")
    own_lab.add_member("friends", "ana-silva")
    provider.describe("s1", preferred_username="renamed", groups="other")
    assert (sign_in("s1"), own_lab.access("ana-silva").teams) == ("ana-silva", ["friends"])
    for groups, members in ((["other"], ["ana-silva"]), ([], []), (["*"], ["ana-silva"])):
        own_lab.set_groups("beamline", groups)
        assert astuple(own_lab.teams()[0]) == ("beamline", members, groups)
    provider.describe("s2", groups=["physics"])
    own_lab.set_groups("beamline", ["physics"])
    provider.changes = {"groups": None}  # Some providers give groups only as user info.
    assert sign_in("s2") == "user"


def test_a_person_is_never_known_by_a_name_or_an_address(own_lab, provider, sign_in):
    provider.describe("stranger", email="admin@example.org", preferred_username="admin")
    assert "has no access" in sign_in("stranger")
    assert [user.name for user in own_lab.users()] == ["admin"]
    for subject, name in (("s1", "admin-2"), ("s2", "admin-3")):
        provider.describe(subject, email="admin@example.org", groups=["physics"])
        assert sign_in(subject) == name
    own_lab.remove_user("admin-2")
    own_lab.create_user("admin-2")
    assert "was removed" in sign_in("s1")
    assert sign_in("s1", accepting(own_lab.invite("back"))) == "back"


def test_a_wrong_state_nonce_audience_issuer_expiry_or_key_is_refused(
    own_server, own_lab, provider, sign_in
):
    provider.describe("s1", preferred_username="ana", groups=["physics"])
    faults = {"nonce": "other", "aud": "other", "iss": "http://127.0.0.1:1", "sub": ""}
    for claim, value in [*faults.items(), ("nonce", None), ("exp", int(time.time()) - 100)]:
        provider.changes = {claim: value}
        assert re.search(f"failed: .*{claim}", sign_in("s1")), claim
    provider.changes, provider.forged_key = {}, RSAKey.generate_key(private=True)
    assert "signature" in sign_in("s1")
    provider.forged_key = None
    with Visitor(own_server.url, None) as one, Visitor(own_server.url, None) as other:
        own, foreign = (provider.callback_for(b.get("/sso/start"), "s1") for b in (one, other))
        state = re.search("state=([^&]+)", own)[1]
        for url in (foreign, own.replace(state, state + "x"), "/sso/callback"):
            assert "another browser" in one.get(url).text
        assert "invalid_grant" in one.get(re.sub("state=[^&]+", f"state={state}", foreign)).text
        assert [user.name for user in own_lab.users()] == ["admin"]
        assert [other.get(foreign).status_code for _ in "ab"] == [303, 401]


def test_keys_rotate_and_tokens_work_while_the_provider_is_down(own_server, provider, sign_in):
    provider.describe("s1", preferred_username="ana", groups=["physics"])
    assert sign_in("s1") == "ana"
    provider.rotate_keys()
    assert sign_in("s1") == "ana"
    with Visitor(own_server.url, None) as browser:
        callback = provider.callback_for(browser.get("/sso/start?next=//elsewhere"), "s1")
        provider.close()
        for url in (callback, "/sso/start"):
            assert "or sign in with a token" in browser.page(url, 503).text
        own_server.stop()
        own_server.start()
        with Visitor(own_server.url, own_server.token) as admin:
            assert admin.texts("/", ".who") == ["admin"]
        provider.start()
        callback = provider.callback_for(browser.get("/sso/start?next=//elsewhere"), "s1")
        assert browser.get(callback).headers["location"] == browser.base_url.path


def test_an_invitation_or_a_lasting_token_connects_an_account(own_server, own_lab, sign_in):
    def connecting(browser):
        return browser.submit("/sso/connect")

    link = own_lab.invite("ben")
    with Visitor(own_server.url, None) as browser:
        assert browser.post("/invitation", data=hidden(browser.page(link).form)).status_code == 403
    assert (sign_in("s1", accepting(link)), sign_in("s1")) == ("ben", "ben")
    assert "is the user ben here" in sign_in("s1", accepting(own_lab.invite("carl")))
    assert own_lab.access("carl").invited_until
    assert sign_in("s2", connecting, own_lab.create_token("carl")) == sign_in("s2") == "carl"
    for limits in ({"expires": "1d"}, {"role": "read"}):
        with Visitor(own_server.url, own_lab.create_token("carl", **limits)) as browser:
            assert connecting(browser).status_code == 403
    own_lab.disconnect("ben")
    assert (own_lab.tokens("ben"), "has no access" in sign_in("s1")) == ([], True)
    with Visitor(own_server.url, None) as browser:
        form = browser.page(own_lab.invite("guest", with_token=True)).form
        assert "zb_" in browser.post("/invitation", data=hidden(form)).text


def test_login_goes_through_a_browser_on_any_machine(own_server, own_lab, provider, tmp_path):
    provider.describe("s1", preferred_username="ana", groups=["physics"])
    environment = own_server.environment | {"XDG_CONFIG_HOME": str(tmp_path / "ana")}
    environment = {name: value for name, value in environment.items() if "DISPLAY" not in name}
    program = [sys.executable, "-m", "zarrbase"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(
            [*program, "login", own_server.url], env=environment, text=True, **pipes
        ) as login,
        Visitor(own_server.url, None) as browser,
    ):
        try:
            words, link = login.stderr.readline(), login.stderr.readline().strip()
            start = browser.page(link, 401).select_one("a.primary")["href"]
            start = urljoin(own_server.url, start)
            page = browser.page(provider.callback_for(browser.get(start), "s1"))
            assert f"shows {page.select_one('.warning b').text}:" in words
            form = hidden(page.select_one("main form"))
            assert [browser.post("/approve", data=form).status_code for _ in "ab"] == [303, 303]
            assert login.communicate(timeout=30)[0] == f"You are ana at {own_server.url}\n"
        finally:
            login.kill()
        session, saved = own_lab.tokens("ana")
        assert saved.expires == session.expires
        browser.post("/sign-out", data=form)
    assert own_lab.tokens("ana") == [saved]
    assert "write" in subprocess.check_output([*program, "whoami"], env=environment, text=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["http://example.invalid", "--oidc-client-id", "x"], "https://"),
        (["http://127.0.0.1:1"], "needs --oidc-client-id"),
        (
            ["http://127.0.0.1:1", "--oidc-client-id", "x", "--oidc-expiry", "forever"],
            "such as 30d",
        ),
    ],
)
def test_unsafe_settings_are_refused(command, tmp_path, options, cause):
    code, _, errors = command("serve", "--data", tmp_path / "data", "--oidc-issuer", *options)
    assert (code, cause in errors, list(tmp_path.iterdir())) == (1, True, [])


def test_without_an_issuer_there_is_no_sign_of_it(visitor, lab):
    assert (visitor.get("/sso/start").status_code, lab.has_single_sign_on()) == (404, False)
    assert "institute" not in visitor.get("/sign-in").text + visitor.get("/tokens").text
