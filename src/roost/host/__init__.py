"""Linux as the invoker sees it: cgroups, /proc and sockets."""
