"""The bus on NATS JetStream. It needs the `cluster` extra."""
