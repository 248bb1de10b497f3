"""From the bytes of a text file to its encoding."""

from charset_normalizer import from_bytes

from paclti.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def encoding_of(start: bytes, label: str) -> str:
    """`start` is the file, or its first bytes."""
    found = from_bytes(start, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if found is None:
        raise InputError(f"{label} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return found.encoding
