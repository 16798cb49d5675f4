#!/bin/sh
# Keeps a valid ticket in /ticket for new nodes. They get only that and never the server's token,
# which the functions that they run could read.
set -eu

while true; do
    roost nodes ticket --hours 24 --json |
        python3 -c 'import json, sys; print(json.load(sys.stdin)["ticket"])' > /ticket/next
    mv /ticket/next /ticket/current
    sleep 43200
done
