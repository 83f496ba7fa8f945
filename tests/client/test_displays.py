import io
import time

import numpy as np
import zarr
from bs4 import BeautifulSoup

import zarrbase
from zarrbase.client.notebooks import progress

HOSTILE = "<script>$x$\x1b[2J"


class Printer:
    def text(self, text):
        self.printed = text


def test_each_display_shows_users_text_as_text(own_lab):
    zarr.create_array(own_lab.store("<script>"), data=np.arange(3))
    before = own_lab.revision()
    attributes = own_lab.attrs("<script>")
    attributes.update({HOSTILE: HOSTILE, "gain": np.float32(0.1), "long": np.arange(9999)})
    shown = [own_lab, own_lab.search("gain = 0.1"), own_lab.node("<script>"), attributes]
    for thing in (*shown, own_lab.history(), own_lab.diff("", before)):
        page, printer = BeautifulSoup(thing._repr_html_(), "html.parser"), Printer()
        thing._repr_pretty_(printer, False)
        assert not page.script
        for text in (page.text, printer.printed):
            assert "<script>" in text
            assert "\x1b" not in text
            assert thing is own_lab or "0.1" in text
            assert len(text) < 1500
    assert "gain" in attributes._ipython_key_completions_()
    assert "QueryError" in own_lab.search("a = ")._repr_html_()


def test_progress_shows_in_a_terminal_and_not_in_a_pipe(lab, path, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(3))
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    for is_terminal in (True, False):
        stream = io.StringIO()
        stream.isatty = lambda answer=is_terminal: answer
        monkeypatch.setattr("sys.stderr", stream)
        zarrbase.import_data(tmp_path / "a.zarr", lab.store(f"{path}/{is_terminal}"))
        lab.move(f"{path}/{is_terminal}", f"{path}/moved{time.monotonic_ns()}")
        assert [word in stream.getvalue() for word in ("Importing", "move: 00:00")] == [
            is_terminal
        ] * 2
