"""Admits, queues and places calls, and keeps their records."""
