"""The OpenAPI documents: that of Roost's own routes, and that of each app."""
