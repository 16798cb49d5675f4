"""The origins of web apps: each request becomes a call, and its stream the reply.

Going through the controller gives each request a record, and nodes need no open port for it. The
price is that all bodies pass through one process.
"""
