"""What outlasts the server: records, logs, versions, profiles and blobs.

Arguments over 32 KB and results over 1 MB are blobs, because arguments must fit in a datagram and a
large value must not hold up the bus. Each large argument is a blob of its own, a *part*, so that
equal bytes are stored once.
"""
