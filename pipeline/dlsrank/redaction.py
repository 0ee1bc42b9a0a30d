"""Keeping the passwords and signatures of URLs out of what is shown or stored."""

import re

_WITHIN_URL = r"(?:(?!://)\S)*"
# What lies between "://" and "@". A password may hold a raw "/" or "@", so the match may run into
# the path, unless the URL starts like "example.org:80/", which is a host and a port.
_USER_INFO = re.compile(
    rf"://((?![^/\s:]*\.[^/\s:]*:\d+/)[^/\s:]{{2,}}:{_WITHIN_URL}|[^/\s?]*|[^/\s:]?:[^/\s]*)@"
)
# What follows "?". Except in http(s), "?" is a glob's wildcard unless "key=" follows it.
# Punctuation at the end belongs to the sentence around the URL.
_QUERY = re.compile(
    r"(?:(?i:https?)://[^?\s]*\?|://\S*?\?(?=[\w.%~-]+[=&]))(?!\*\*\*)"
    r"""(\S+?)(?=::|[.,;:)\]>'"]*(?:\s|$))"""
)
_BLANK = "***"
_opened: dict[str, str] = {}


def redacted(text: object) -> str:
    """The text, with the user information and the query of each URL in it blanked out."""
    text = without_opened_secrets(str(text))
    return _blanked(text, _secrets(text))


def without_opened_secrets(text: str) -> str:
    """Blank only the URLs that this process opened, so that an id that is a URL stays as it is."""
    for url in sorted(_opened, key=len, reverse=True):
        text = text.replace(url, _opened[url])
    return text


def note_opened(url: str) -> None:
    """Remember a URL's secrets. Patterns alone would miss those that contain spaces."""
    if spans := _secrets(re.sub(r"\s", "_", url)):
        start = url[: max(end for _, end in spans) + 1].rstrip("/")
        _opened[start] = _blanked(start, spans)


def _secrets(text: str) -> list[tuple[int, int]]:
    if "://" not in text:
        return []
    return sorted(found.span(1) for kind in (_USER_INFO, _QUERY) for found in kind.finditer(text))


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in spans:
        if start > position:  # spans overlap where a query holds "@", or a password "?"
            kept.append(text[position:start])
        position = max(position, end)
    return _BLANK.join([*kept, text[position:]])
