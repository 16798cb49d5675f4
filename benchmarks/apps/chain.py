"""Two chains of five functions, alike but for `fuse=False`. Each adds a field to a small record."""

import roost


def chain(name, fuse):
    def link(step, following):
        def run(record, work_loops=0):
            record = {**record, f"step{step}": sum(range(work_loops))}
            return following.remote(record, work_loops) if following else record

        return roost.function(name=f"{name}{step}", fuse=fuse)(run)

    following = None
    for step in range(5, 0, -1):
        following = link(step, following)


chain("fused", fuse=True)
chain("apart", fuse=False)
