"""The `zarrbase` command. Each subcommand imports its modules lazily, so that help is quick."""

import sys
from typing import Annotated

import typer

from zarrbase.cli import output, urls
from zarrbase.cli.commands import (
    accounts,
    attributes,
    branches,
    curation,
    extensions,
    history,
    keys,
    linked_files,
    listings,
    maintenance,
    moves,
    search,
    serve,
    tokens,
    transactions,
    transfer,
)
from zarrbase.errors import ZarrbaseError

app = typer.Typer(
    help="A lab's shared Zarr catalog.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(serve.serve, search.search, search.facets, search.fields),
    *(listings.ls, listings.tree, listings.show, listings.du),
    *(moves.move, moves.copy, moves.delete, moves.trash, moves.restore, moves.purge),
    *(transfer.export, transfer.migrate, extensions.extensions),
    *(linked_files.materialize, linked_files.repoint),
    *(curation.annotate, curation.validate),
    *(history.log, history.diff, history.revert, history.watch, branches.merge),
    *(history.tag, history.tags, history.untag),
    *(tokens.login, tokens.whoami, accounts.grant, accounts.revoke, accounts.grants, tokens.share),
    *(tokens.links, tokens.web, accounts.audit),
    *(maintenance.gc, maintenance.check, maintenance.backup, maintenance.recover),
):
    app.command()(command)
app.command("import")(transfer.import_)
app.add_typer(branches.app, name="branch")
app.add_typer(keys.app, name="key")
app.add_typer(attributes.app, name="attrs")
app.add_typer(curation.schemas, name="schema")
app.add_typer(curation.quotas, name="quota")
app.add_typer(accounts.users, name="user")
app.add_typer(accounts.teams, name="team")
app.add_typer(linked_files.roots, name="link-root")
app.add_typer(tokens.app, name="token")
app.add_typer(transactions.app, name="transaction")
urls.accept_in(app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("zarrbase"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    output.allow_any_script()
    try:
        # On Windows, the arguments would be expanded as patterns, queries and values too.
        app(prog_name="zarrbase", windows_expand_args=False)
    except (ZarrbaseError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except UnicodeEncodeError as error:
        print(f"Error: {error.object[:200]!a} is not text in {error.encoding}", file=sys.stderr)
        sys.exit(1)
