"""`roost pin` and its subcommands."""
