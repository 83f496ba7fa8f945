"""The page that annotates from an uploaded sheet. It shows the changes before it makes them."""

import base64
import binascii
import re
from typing import Any

from fastapi import Response

from zarrbase.catalog.auth.access import WRITE
from zarrbase.catalog.curation import annotation
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.web import visits
from zarrbase.server.web.renderer import redirect
from zarrbase.server.web.visits import Form, UploadedForm, Visit, Visitor
from zarrbase.sheets import files, notation, table
from zarrbase.sheets.table import Options

router = visits.router()

_SHOWN_CHANGES = 500


@router.get(f"/annotate/{routes.PATH}")
def show(visit: Visitor, path: str) -> Response:
    visit.rights.require(WRITE, keys.clean_path(path))
    return _page(visit, path, Form())


@router.post(f"/annotate/{routes.PATH}")
def upload(visit: Visitor, form: UploadedForm, path: str) -> Response:
    """Preview a sheet, or apply it. The preview's form carries the file, as `kept`."""
    is_preview = "apply" not in form or bool(form["file"])
    if form["file"]:
        form["kept"], form["name"] = form["file"], form["file.name"]
    try:
        options = _options(form)
        asked = annotation.Request(
            files.read(_data(form), options), options, path, is_preview, None
        )
        origin = visit.with_message(f"Annotated from {form['name']}")
        done = annotation.annotate(visit.database, origin, asked)
    except ZarrbaseError as error:
        return _page(visit, path, form, error=error)
    if done.revision is None:
        return _page(visit, path, form, report=done, changes=done.changes[:_SHOWN_CHANGES])
    return redirect(visit.url("history", keys.clean_path(path), done="annotated"))


def _page(visit: Visit, path: str, form: Form, **context: Any) -> Response:
    return visit.page("annotate", path=keys.clean_path(path), form=form, **context)


def _data(form: Form) -> bytes:
    try:
        if data := base64.b64decode(form["kept"]):
            return data
    except binascii.Error, ValueError:
        pass
    raise InvalidError("choose a CSV, TSV or Excel file")


def _options(form: Form) -> Options:
    decimal: Any = form["decimal"] if form["decimal"] in (".", ",") else None
    dates: Any = form["dates"] if form["dates"] in notation.DATE_ORDERS else None
    types = table.types_in(filter(str.strip, re.split("[,;]", form["type"])))
    sheet, encoding = (form[name].strip() or None for name in ("sheet", "encoding"))
    return Options(form["key"].strip() or "path", types, decimal, dates, sheet, encoding)
