"""The refusals that only OpenWhisk's API has."""

from roost.model.errors import RoostError


class Conflict(RoostError):
    """The name is taken, or the entity is still needed."""


class Unsupported(RoostError):
    """A part of OpenWhisk that Roost leaves out."""
