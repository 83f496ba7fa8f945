import httpx
import zarr


def test_users_teams_grants_and_links(command, store, path):
    zarr.create_group(store)
    user, team = f"{path}-user", f"{path}-team"

    def row(*arguments, name):
        lines = (line.split() for line in command(*arguments)[1].splitlines())
        return next((cells for cells in lines if name in cells[:3]), None)

    for step in (["user", "create", user], ["team", "create", team], ["team", "join", team, user]):
        assert command(*step)[0] == 0
    assert row("user", "list", name=user) == [user, team]
    assert row("team", "list", name=team) == [team, user]
    command("grant", team, path, "write")
    assert "write" in row("grants", path, name=team)
    assert [command("revoke", team, path)[0] for _ in range(2)] == [0, 1]

    link = command("share", path, "--name", path)[1].strip()
    assert httpx.get(f"{link}/zarr.json", trust_env=False).json()["node_type"] == "group"
    assert "link" in row("token", "list", name=path)
    assert command("share", "")[0] == 2

    assert (command("team", "remove", team)[0], command("user", "remove", user)[0]) == (0, 0)
    assert (row("team", "list", name=team), row("user", "list", name=user)) == (None, None)
