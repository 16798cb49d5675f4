"""Wires a controller, invokers, the store, the bus and the HTTP front into one process."""
