#!/bin/sh
# Runs a node with the ticket that renew-ticket.sh keeps. Arguments go to `roost node`.
set -eu

ROOST_TICKET=$(cat /ticket/current)
export ROOST_TICKET
exec roost node "$@"
