"""NodeOverlays: a user's corrections to the prices and extended resources of offerings."""

from collections.abc import Iterable, Mapping

from dunnage.schema.pools import NodeOverlay
from dunnage.schema.selectors import matches
from dunnage.schema.units import Resources


def strongest_first(overlays: Iterable[NodeOverlay]) -> tuple[NodeOverlay, ...]:
    return tuple(sorted(overlays, key=lambda overlay: (overlay.weight, overlay.name), reverse=True))


def overlaid_price(price: int, labels: Mapping[str, str], overlays: Iterable[NodeOverlay]) -> int:
    """The first matching overlay that speaks of price decides: adjustments do not stack."""
    for overlay in overlays:
        if not matches(overlay.requirements, labels):
            continue
        if overlay.price is not None:
            return overlay.price
        if overlay.price_change is not None:
            return max(0, price + overlay.price_change)
        if overlay.price_change_percent is not None:
            return max(0, (price * (10_000 + overlay.price_change_percent) + 5_000) // 10_000)
    return price


def overlaid_capacity(labels: Mapping[str, str], overlays: Iterable[NodeOverlay]) -> Resources:
    extra: Resources = {}
    for overlay in overlays:
        if overlay.capacity and matches(overlay.requirements, labels):
            extra = overlay.capacity | extra
    return extra
