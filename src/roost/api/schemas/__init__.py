"""The types of the public routes' replies, from which the OpenAPI document is generated.

A field that has been released keeps its name and its type.
"""
