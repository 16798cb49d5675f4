"""Blobs in a bucket of S3, or of a server like it.

Only the leader talks to S3. A node that did would need the bucket's keys beside users' code, and
would store blobs that the controller's sweep does not know to spare.
"""
