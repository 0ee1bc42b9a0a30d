"""Keeping the passwords and signatures of URLs out of what is shown or stored."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^?\s]*\?)[^\s=]*=\S*")


def redacted(text: object) -> str:
    """The text, with the user information and the query of each URL in it blanked out."""
    return _QUERY.sub(r"\1***", _USER_INFO.sub("***@", str(text)))
