"""Which media types hold JSON, and which hold text."""

_TEXTUAL = (
    "application/javascript",
    "application/xml",
    "application/xml-dtd",
    "application/x-www-form-urlencoded",
)


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_json(media: str) -> bool:
    return media == "application/json" or media.endswith("+json")


def is_text(media: str) -> bool:
    is_xml = media.startswith("application/") and media.endswith("+xml")
    return media.startswith("text/") or media in _TEXTUAL or is_xml
