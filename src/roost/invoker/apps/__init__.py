"""Apps' files on a node: their unpacked versions, and what their functions have written."""
