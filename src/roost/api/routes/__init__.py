"""Roost's own routes, a module for each kind of resource."""
