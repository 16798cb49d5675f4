"""The uneven work as Roost's functions, with no options."""

import uneven_work

import roost

ready = roost.function(uneven_work.ready)
crawl = roost.function(uneven_work.crawl)
archive = roost.function(uneven_work.archive)
fit = roost.function(uneven_work.fit)
aggregate = roost.function(uneven_work.aggregate)
download = roost.function(uneven_work.download)
extract = roost.function(uneven_work.extract)
embed = roost.function(uneven_work.embed)
