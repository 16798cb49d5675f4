"""The origins of web apps: each request becomes a call, and its stream the reply."""
