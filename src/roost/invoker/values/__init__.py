"""How large arguments and results reach and leave a node, and whether its disk has room."""
