"""Runs the engine's programs on poisoned scratch, and watches the gaps between its buffers."""

from hpcwino.engine.constants import Route

POISON = 0xFF  # NaN as a float, and −1 as an offset


class WatchedProgram:
    def __init__(self, program, routes):
        self._program, self._routes = program, routes
        self.tasks, self.scratch_bytes = program.tasks, program.scratch_bytes

    def run(self, x, out, scratch, threads, operands):
        size = self._program.arena_bytes  # of a thread, or of a team
        arenas = scratch[: threads * self.scratch_bytes // size * size].reshape(-1, size)
        arenas[...] = POISON
        self._program.routes = [False] * len(Route)
        counts = self._program.run(x, out, scratch, threads, operands)
        for number, gap in enumerate(self._program.gaps):
            assert (arenas[:, gap] == POISON).all(), f"buffer {number} has overrun"
        self._routes.update(route for route in Route if self._program.routes[route])
        return counts
