"""Blobs in a bucket of S3, or of a server like it."""
