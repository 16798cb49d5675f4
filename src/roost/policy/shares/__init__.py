"""How much CPU and bandwidth a call gets, so that its job meets a tail-latency target."""
