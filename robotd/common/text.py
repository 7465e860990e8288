"""From a user's file to text. A stop reads the config, so this needs only the standard library."""

import json


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, -16 or -32, without its byte order mark and with every line ending as a line feed.

    Raises UnicodeDecodeError, unless `errors` is "replace".
    """
    text = data.decode(json.detect_encoding(data), errors)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
