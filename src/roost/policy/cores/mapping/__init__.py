"""Solvers that map a graph's vertices to domains, at the least cost that fits."""
