"""Trace replay and the cluster simulator. Both drive the policies that the server runs."""
