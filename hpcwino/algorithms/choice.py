"""The choice among algorithms, by their costs."""

from collections.abc import Callable, Iterable

from hpcwino.algorithms.plan import Offer, Problem
from hpcwino.algorithms.weights import Weights

# One that does not apply returns None or, where that may surprise the user, its reason.
Algorithm = Callable[[Problem, Weights], Offer | str | None]


def cheapest(answers: Iterable[Offer | str | None]) -> Offer:
    """The first of equals."""
    return min((answer for answer in answers if isinstance(answer, Offer)), key=lambda offer: offer.cycles)
