"""The work on large arrays, as Roost's functions."""

import array_work

import roost

lookup = roost.function(array_work.lookup)
make = roost.function(array_work.make)
double = roost.function(array_work.double)
total = roost.function(array_work.total)
read_and_hold = roost.function(array_work.read_and_hold)

# The labels force the value to cross from one node to another.
make_on_first = roost.function(name="make_on_first", labels=["node-0"])(array_work.make)
total_on_second = roost.function(name="total_on_second", labels=["node-1"])(array_work.total)
