"""`roost split` and its subcommands."""
