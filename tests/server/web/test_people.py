from concurrent.futures import ThreadPoolExecutor

import pytest

import zarrbase
from tests.conftest import new_user
from tests.support.visitor import Visitor, groups, hidden, parsed, text_of

pytestmark = pytest.mark.databases("sqlite", "postgres")


def test_an_admin_manages_people_in_the_browser(server, visitor, lab, path):
    def do(action, status=303, **form):
        reply = visitor.submit("/people", action=action, **form)
        assert reply.status_code == status, text_of(parsed(reply))
        return parsed(reply)

    user, team = f"{path}-ana", f"{path}-team"
    do("create team", team=team)
    link = do("invite", 200, user=user.upper()).select_one(".secret pre").text
    assert "is the name of a user" in do("invite", 409, user=user).text
    do("join", team=team, user=user)
    lab.grant(team, path, "write")
    lab.grant(user, f"{path}/own", "admin")
    with Visitor(server.url, None) as guest:
        form = hidden(guest.page(link).form)
        guest.page(link)  # As a mail scanner would.
        [token] = {parsed(guest.post("/invitation", data=form)).pre.text for _ in "ab"}
        assert guest.texts("/", ".account a, .who") == [user, "Tokens"]
        assert guest.post("/invitation", data=form | {"nonce": "other"}).status_code == 410
        assert guest.get(link).status_code == 410
    zarrbase.connect(server.url, token).share(path, name="<b>paper")
    rows = visitor.texts("/people", "tbody tr", user=user)
    own = [row for row in rows if row.startswith(path)]
    assert own == [f"{path} write the team {team}", f"{path}/own admin them"]
    assert [row.split()[0] for row in rows[-2:]] == ["from", "<b>paper"]
    assert f"<b>paper of {user}" in visitor.texts("/people/tokens", "tbody th")
    do("leave", team=team, user=user)
    assert [one.name for one in lab.tokens(user)] == ["from an invitation"]
    do("remove user", user=user)
    do("remove team", team=team)
    assert visitor.texts("/people/audit", "tbody th", name=user)[::-1] == [
        *("create user", "invite", "join team", "grant", "accept invitation", "create token"),
        *("create link", "leave team", "revoke link", "remove user"),
    ]


def test_an_invitation_works_once_and_ends_with_its_sender(server, lab, path):
    def accept(link, nonce=""):
        with Visitor(server.url, None) as guest:
            form = {"secret": link.partition("=")[2], "nonce": nonce}
            return guest.post("/invitation", data=form).status_code

    link = lab.invite(path)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(accept, [link] * 4, "abcd")) == [200, 410, 410, 410]
    replaced, revoked = (lab.invite(path, existing=True) for _ in "ab")
    lab.revoke_invitation(path)
    sender = new_user(lab, {"": "admin"})
    orphaned = sender.invite(f"{path}-2")
    lab.revoke(sender.user, "")
    assert list(map(accept, (replaced, revoked, orphaned))) == [410] * 3
    assert (len(lab.tokens(path)), lab.access(f"{path}-2").invited_until) == (1, None)


def test_the_audit_log_has_each_change_once_and_no_secret(lab, command, path):
    groups(lab.store(path), {"g": {}})
    ana = new_user(lab, {path: "admin"})
    ana.grant("public", f"{path}/g", "read")
    secret = ana.create_token(name="laptop", expires="1d")
    ana.revoke_token("laptop")
    ana.revoke("public", f"{path}/g")
    with pytest.raises(zarrbase.NotFoundError):
        ana.revoke("public", f"{path}/g")
    found = lab.audit(ana.user, limit=4)
    assert [(e.author, e.action, e.subject, e.path) for e in found] == [
        (ana.user, "revoke grant", "public", f"{path}/g"),
        (ana.user, "revoke token", ana.user, ""),
        (ana.user, "create token", ana.user, ""),
        (ana.user, "grant", "public", f"{path}/g"),
    ]
    everything = lab.audit(limit=None)
    assert [entry.id for entry in everything] == [*range(len(everything), 0, -1)]
    assert (everything[-1].author, secret in repr(everything)) == ("(server)", False)
    assert "laptop" in command("audit", ana.user)[1]
    assert f"{path}  admin  {ana.user}" in command("user", "show", ana.user)[1]
    for refused in (ana.audit, lambda: ana.access("admin"), lambda: ana.invite("x")):
        with pytest.raises(zarrbase.AccessError):
            refused()
