"""How much CPU and bandwidth a call gets, so that its job meets a tail-latency target.

The published parts are ForkTail's distribution, TLG's steps from an SLO to rates, TailGuard's
deadline, HOLNET's centre of utility and rate control law, and the idea of moving traffic off
congested hops. The rest is this project's own, including admission, the formulas of the budget and
of the centre, and the law's gain and minimums.
"""
