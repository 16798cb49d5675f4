"""The process sandbox: each worker is a fork of a zygote that has loaded its app."""
