"""The `serve` command."""

import os
import re
import sys
import threading
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Context, Option

from zarrbase.cli import options
from zarrbase.errors import AuthenticationError, SetupError, ZarrbaseError
from zarrbase.formats import locations

if TYPE_CHECKING:
    from zarrbase.catalog.lifecycle import Catalog
    from zarrbase.catalog.settings import Settings


def _link_roots(context: Context, given: list[str] | None) -> list[str]:
    if given and sys.platform == "win32":
        raise SetupError("--link-root needs Linux or macOS; here, import files without --link")
    if given and getattr(context.get_parameter_source("link_root"), "name", "") == "ENVIRONMENT":
        # Colons separate them there, except the one in a URL.
        given = re.findall(r"(?:(?:s3|gs|az)://)?[^:]+", os.environ["ZARRBASE_LINK_ROOT"])
    return [_link_root(root) for root in given or ()]


def _link_root(given: str) -> str:
    if locations.is_url(given) and given.partition("://")[2].strip("/"):
        return locations.check(given)
    if not (folder := Path(given).expanduser()).is_dir():
        problem = f"{given} is not a folder, or a URL such as s3://bucket/data"
        raise BadParameter(problem)
    return str(folder.absolute())


def serve(
    data: options.Data = options.DEFAULT_DATA,
    database: options.Database = None,
    chunks: options.Chunks = None,
    host: Annotated[
        str, Option(envvar="ZARRBASE_HOST", help="Address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="ZARRBASE_PORT", min=0, max=65535, help="Port; 0 takes a free one.")
    ] = 8000,
    workers: Annotated[int, Option(envvar="ZARRBASE_WORKERS", min=1, help="Processes.")] = 1,
    link_root: Annotated[
        list[str] | None,
        Option(
            envvar="ZARRBASE_LINK_ROOT",
            callback=_link_roots,
            metavar="ROOT",
            help="A folder, or a prefix such as s3://bucket/data, whose files `import --link` may "
            "point at. It may be repeated.",
        ),
    ] = None,
    retention: Annotated[
        str | None,
        Option(
            envvar="ZARRBASE_RETENTION",
            metavar="TIME",
            help="How long history is kept, such as 90d or forever. The catalog remembers it, "
            "and starts with 30d.",
        ),
    ] = None,
    prefix: Annotated[
        str,
        Option(
            envvar="ZARRBASE_PREFIX", metavar="PATH", help="Serve under this path, such as /lab."
        ),
    ] = "",
    direct: Annotated[
        bool,
        Option(
            envvar="ZARRBASE_DIRECT",
            help="Let clients move large chunks to and from a bucket themselves.",
        ),
    ] = True,
    derive: Annotated[
        bool,
        Option(
            envvar="ZARRBASE_DERIVE",
            help="Keep search fields such as @coords current in the background.",
        ),
    ] = True,
    access_log: Annotated[
        bool,
        Option(
            "--access-log",
            envvar="ZARRBASE_ACCESS_LOG",
            help="Log every request, and not only those that fail or are slow.",
        ),
    ] = False,
    oidc_issuer: Annotated[
        str | None,
        Option(
            envvar="ZARRBASE_OIDC_ISSUER",
            metavar="URL",
            help="Let people sign in with this OpenID Connect provider.",
        ),
    ] = None,
    oidc_client_id: Annotated[
        str, Option(envvar="ZARRBASE_OIDC_CLIENT_ID", metavar="ID", help="From the provider.")
    ] = "",
    oidc_client_secret: Annotated[
        str | None,
        Option(
            envvar="ZARRBASE_OIDC_CLIENT_SECRET",
            metavar="SECRET",
            help="From the provider. Prefer the variable, since others can see a command line.",
        ),
    ] = None,
    oidc_scope: Annotated[
        str, Option(envvar="ZARRBASE_OIDC_SCOPE", help="The scopes to ask the provider for.")
    ] = "openid profile email",
    oidc_groups_claim: Annotated[
        str, Option(envvar="ZARRBASE_OIDC_GROUPS_CLAIM", help="The claim with a person's groups.")
    ] = "groups",
    oidc_expiry: Annotated[
        str,
        Option(envvar="ZARRBASE_OIDC_EXPIRY", metavar="TIME", help="How long a sign-in lasts."),
    ] = "30d",
    take_over: Annotated[
        bool,
        Option(
            "--take-over",
            envvar="ZARRBASE_TAKE_OVER",
            help="This database, as from a dump, replaces the one that has used these chunks.",
        ),
    ] = False,
    demo: Annotated[
        bool,
        Option(
            "--demo",
            envvar="ZARRBASE_DEMO",
            help="Fill a new catalog with a small generated lab, by default in ./zarrbase-demo, "
            "and print a link that signs you in once.",
        ),
    ] = False,
) -> None:
    """Run the server.

    The first start makes an admin token, or takes it from ZARRBASE_ADMIN_TOKEN, and saves it as
    your login.
    """
    from zarrbase.catalog.lifecycle import prepare
    from zarrbase.catalog.maintenance import expiry
    from zarrbase.catalog.settings import Settings
    from zarrbase.server import runner
    from zarrbase.server.app import Options
    from zarrbase.server.sign_on_options import SignOn

    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix := prefix.rstrip("/"), re.ASCII):
        raise BadParameter("it must be a path such as /lab/catalog", param_hint="--prefix")
    sign_on = None
    if oidc_issuer:
        client = oidc_issuer, oidc_client_id, oidc_client_secret or None
        sign_on = SignOn(*client, oidc_scope, oidc_groups_claim, oidc_expiry).checked()
    if demo and data == options.DEFAULT_DATA:
        data = Path("zarrbase-demo")
    settings = Settings(data, database, chunks, tuple(link_root or ()))
    if files := _demo_files(settings) if demo else None:
        settings = replace(settings, link_roots=(*settings.link_roots, str(files)))
    seconds = None if retention is None else expiry.parse_retention(retention)
    # The port comes first, so that a login is never saved for somebody else's server.
    with runner.listen(host, port) as listener:
        url = runner.url_of(listener) + prefix
        with closing(settings.open()) as catalog:
            token = _sign_in(catalog, prepare(catalog, take_over), url)
            if retention is not None:
                expiry.set_retention(catalog.database, seconds)
            seconds = expiry.retention(catalog.database)
        _say(f"Database: {catalog.database.name}\nChunks:   {catalog.storage.location}")
        _say(f"History:  kept for {'ever' if seconds is None else f'{seconds / 86400:g} days'}")
        if sign_on:
            _say(f"Sign-in:  by {sign_on.issuer}, which must allow the path {prefix}/sso/callback")
        _say(f"Serving at {url}")
        if demo and token:
            threading.Thread(target=_show_demo, args=(url, token, files), daemon=True).start()
        else:
            _say("To open the web catalog there, run `zarrbase web`.")
        runner.run(
            settings, Options(prefix, direct, access_log, derive, sign_on), listener, workers
        )


def _demo_files(settings: Settings) -> Path | None:
    """Make a folder for the demo's netCDF files, if they can be linked here."""
    from zarrbase.blobs.ownership import make_private_folder

    if sys.platform == "win32" or not (find_spec("netCDF4") and find_spec("h5py")):
        return None
    make_private_folder(settings.folder)
    (files := settings.folder / "demo-files").mkdir(exist_ok=True)
    return files


def _show_demo(url: str, token: str, files: Path | None) -> None:
    from zarrbase.cli import demo
    from zarrbase.client.catalog import connect

    lab = connect(url, token)
    try:
        if lab.revision():
            _say("This catalog has been written to before, so the demo adds nothing.")
        else:
            demo.fill(lab, files)
        print(f"Open this link to sign in. It works once:\n{lab.sign_in_link()}", flush=True)
    except ZarrbaseError as error:
        _say(f"The demo could not be made: {error}")


def _sign_in(catalog: Catalog, catalog_id: str, url: str) -> str | None:
    """Make the admin on the first start, and point this user's login at the server.

    Returns that login's token, if there is one.
    """
    from zarrbase.catalog import lifecycle
    from zarrbase.catalog.accounts import credentials
    from zarrbase.catalog.auth import authentication
    from zarrbase.client.transport import logins

    preset = os.environ.get("ZARRBASE_ADMIN_TOKEN", "").strip() or None

    # Copies of a catalog share its tokens, and each has a login of its own.
    database, name = catalog.database, f"{catalog_id}/{lifecycle.names_of(catalog)[0]}"
    saved = None

    def save(secret: str, is_only_copy: bool) -> None:
        nonlocal saved
        saved = secret
        try:
            if before := logins.save(logins.Login(url, secret, name)):
                _say(
                    f"Your commands now go to this server. For the one before, pass --url {before}"
                )
        except SetupError as error:
            if is_only_copy:
                raise SetupError(f"{error}; or choose a token as ZARRBASE_ADMIN_TOKEN") from error
            _say(f"Warning: {error}")

    if credentials.make_first_admin(database, preset, lambda secret: save(secret, preset is None)):
        _say(f"Made the admin token. Your login is in {logins.file()}")
        return saved
    if preset is not None:
        try:
            authentication.authenticate(database, preset)
            save(preset, False)
            return saved
        except AuthenticationError:
            _say("Warning: ZARRBASE_ADMIN_TOKEN is ignored; it only presets the first token.")
    if own := [login for login in logins.load() if str(login.catalog).startswith(catalog_id)]:
        save(min(own, key=lambda login: login.catalog != name).token, False)
    else:
        _say("No login is saved for this catalog; see `zarrbase login` and `token recover`.")
    return saved


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
