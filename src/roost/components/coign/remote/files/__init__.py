"""One view of the program's files at every site: each path is used where it lives."""
