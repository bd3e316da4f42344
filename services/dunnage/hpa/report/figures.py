"""Metrics, their values and times, as a report shows them."""

from datetime import datetime

from dunnage.schema.hpa import Metric
from dunnage.schema.units import CPU, MEMORY, format_amount, format_time


def amount(metric: Metric, thousandths: int) -> str:
    if metric.is_resource and metric.name == CPU:
        return f"{thousandths}m"
    if metric.is_resource and metric.name == MEMORY:
        return format_amount(MEMORY, thousandths // 1000)
    return format_amount(CPU, thousandths)  # a plain number to three places


def level(metric: Metric, value: int) -> str:
    """A figure of the same kind as the metric's target."""
    return f"{value}%" if metric.target_type == "Utilization" else amount(metric, value)


def title(metric: Metric) -> str:
    return f"{metric.key} ({metric.source}, target {metric.target_type} {level(metric, metric.target)})"


def clock(time: datetime, now: datetime) -> str:
    """Without the date, if that is today's."""
    day, _, hour = format_time(time).partition("T")
    return hour.removesuffix("Z") if day == format_time(now).partition("T")[0] else f"{day}T{hour}"
