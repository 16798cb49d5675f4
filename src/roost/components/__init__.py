"""Objects whose methods are called through the runtime, so that they can live on any node.

A program's *sites* are its client, where `main` runs, and one *host* on each node that it uses. A
host is an ordinary call that lasts as long as the program.
"""
