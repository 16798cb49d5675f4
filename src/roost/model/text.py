"""Users' text on a terminal."""


def one_line(text: str, max_chars: int = 2000) -> str:
    """It must not move the cursor or break a row."""
    shown = text[:max_chars].replace("\n", " ")
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)
    return shown + "..." if len(text) > max_chars else shown
