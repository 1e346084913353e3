"""Finds the earliest accepted model of each point, so that a drift cannot be absorbed one retraining at a time.

A model that has learnt a drift extrapolates it, and its successor then agrees with it. Only a model from before the
drift shows how far the point has moved.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from edge_runtime.errors import DamsightError
from edge_runtime.model.file import Model, parse_model
from edge_runtime.site.file import Site
from export.release.orders import RETRAINING_KEY


def find_baselines(
    site: Site, current: Model, read_content: Callable[[str], bytes]
) -> dict[bytes, list[str]]:
    """Return the content of each baseline model that is older than `current`, with the points whose baseline it is.

    A point's baseline is the last model in which a person accepted its drift, or else its first model.
    `read_content` returns the model file with a given SHA-256, or raises `DamsightError`.
    """
    baselines, successor, points = dict[str, bytes](), current, list(current.columns)
    for model in _iter_predecessors(site, current, read_content):
        accepted = successor.header.provenance[RETRAINING_KEY].get("drift", ())
        points = [point for point in points if point not in accepted and point in model.columns]
        baselines |= dict.fromkeys(points, model.content)
        successor = model
    points_by_content: dict[bytes, list[str]] = {}
    for point, content in baselines.items():
        points_by_content.setdefault(content, []).append(point)
    return points_by_content


def _iter_predecessors(site: Site, model: Model, read_content: Callable[[str], bytes]) -> Iterator[Model]:
    """Yield the models that `model` descends from, the latest first, while their files exist and fit `site`."""
    with suppress(DamsightError):
        while sha256 := model.header.provenance.get(RETRAINING_KEY, {}).get("replaces"):
            model = parse_model(read_content(sha256))
            model.check_compatibility(site)
            yield model
