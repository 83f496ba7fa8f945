"""Keys in URLs, read so that no two URLs with different bytes name one key."""

from urllib.parse import unquote_to_bytes

from fastapi import Request
from starlette.convertors import PathConvertor, register_url_convertor

from zarrbase.errors import InvalidKeyError


class _KeyConvertor(PathConvertor):
    # Starlette's own pattern stops before a final line break, which would make "a\n" mean "a".
    regex = r"[\s\S]*"


register_url_convertor("key", _KeyConvertor())
KEY = "{key:key}"
PATH = "{path:key}"


def checked(request: Request, text: str) -> str:
    """`text` from the URL, unless the server made it by replacing bytes that are not UTF-8."""
    if "\ufffd" in text:
        url = request.scope["raw_path"] + b"?" + request.scope["query_string"]
        try:
            unquote_to_bytes(url).decode()
        except UnicodeDecodeError:
            raise InvalidKeyError(f"the key {text!r} is not UTF-8") from None
    return text
