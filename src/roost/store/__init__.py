"""What outlasts the server: records, logs, versions, profiles and blobs."""
