"""Writes code for each kind of a thing, which the C compiler then sees with its sizes as constants."""


def switch(head: str, bodies: list[list[str]], *declarations: str) -> list[str]:
    """A function whose argument `kind` chooses its body."""
    lines = [f"cdef inline {head} noexcept nogil:", *(f"    {line}" for line in declarations)]
    for kind, body in enumerate(bodies):
        lines += [f"    {'el' if kind else ''}if kind == {kind}:", *(f"        {line}" for line in body)]
    return lines


def table(function: str, job: str, arguments: list[str]) -> list[str]:
    """`<function>_of[kind](job)`, which calls the function with that kind's arguments and the job."""
    lines = [f"cdef void (*{function}_of[{len(arguments)}])(const {job} *job) noexcept nogil"]
    for kind, constants in enumerate(arguments):
        lines += [f"cdef void {function}_{kind}(const {job} *job) noexcept nogil:", f"    {function}({constants}, job)"]
        lines.append(f"{function}_of[{kind}] = {function}_{kind}")
    return lines
