"""The `transaction` commands, which list and abort open transactions."""

from typing import Annotated

import typer
from typer import Argument

from zarrbase.cli import options, output
from zarrbase.formats import labels

app = typer.Typer(help="List and abort open transactions.", no_args_is_help=True)


@app.command("list")
def list_transactions(path: options.AnyPath = "", url: options.Url = None) -> None:
    """List your open transactions, and those in the folders that you administer."""
    rows = []
    for t in options.connect(url).transactions(path):
        active, size = output.time_text(t.active), labels.size_text(t.bytes)
        rows.append((t.id, t.path or "/", t.author, active, size, t.message or ""))
    header = ["id", "path", "user", "last active", "written", "message"]
    output.print_rows(header, rows, "No transaction is open.")


@app.command()
def abort(
    id: Annotated[str, Argument(metavar="ID", help="From `zarrbase transaction list`.")],
    url: options.Url = None,
) -> None:
    """Abort a transaction, and discard what it has written."""
    options.connect(url).abort_transaction(id)
