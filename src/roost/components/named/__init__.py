"""Components with a name, each in a host of its own that is tied to no program.

Any process of the namespace links to that host, and the controller starts one when there is none.
"""
