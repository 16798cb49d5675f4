"""Linux's network: sockets' counters, pacing, routes, packet taps and traffic control."""
