"""State outside a component: the variables and parts of its process that its code uses.

`reach` finds that state from the bytecode. `holds` says which of it keeps a component from moving
by itself. `ledger` sends changed variables along with calls, so that all sites see the same values.
"""
