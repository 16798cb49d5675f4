"""Which releases can work together in one cluster: those of one `LINK_VERSION`."""

from roost import __version__

# The one release of link version 1. It names neither of them, so these stand in where none is said.
FIRST_RELEASE = "0.1.0"
FIRST_LINK_VERSION = 1


def mismatch(own: str, other: str, release: str) -> str:
    """The error for two releases that cannot work together. `other` runs `release`."""
    return (
        f"{own} runs Roost {__version__} and {other} runs Roost {release}, which cannot work "
        "together; install the same release on both"
    )
