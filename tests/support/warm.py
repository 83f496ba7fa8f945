"""Importing this does a server's slow first steps once, so that forked servers need not."""

import gc
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from zarrbase.catalog.lifecycle import prepare
from zarrbase.catalog.settings import Settings
from zarrbase.server.app import Options, create_app
from zarrbase.server.web import renderer

with (
    TemporaryDirectory() as folder,
    closing((settings := Settings(Path(folder))).open()) as catalog,
):
    prepare(catalog)
    create_app(Settings(Path(folder)), Options())
for name in renderer._templates.list_templates():
    renderer._templates.get_template(name)
gc.freeze()
