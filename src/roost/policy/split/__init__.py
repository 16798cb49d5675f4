"""Which parts of a program run next to its data.

The methods are those of Abacus and Coign. The formulas, the growing horizon and the cut for more
than two sites are this project's own.
"""
