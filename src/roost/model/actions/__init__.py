"""OpenWhisk's actions, as far as nodes and workers know them."""
