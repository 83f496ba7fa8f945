"""Reads a table from a file's bytes, whose start tells its format."""

from zarrbase import limits
from zarrbase.errors import InvalidError
from zarrbase.sheets.table import Options, Table


def read(data: bytes, options: Options) -> Table:
    """Raises InvalidError."""
    limits.check("the file", len(data), limits.SHEET_BYTES)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidError("the file is an old .xls, or has a password; save it as .xlsx or CSV")
    if data.startswith(b"PK\x03\x04"):
        from zarrbase.sheets import excel_files

        return excel_files.read(data, options)
    from zarrbase.sheets import text_files

    return text_files.read(data, options)
