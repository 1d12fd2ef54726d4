"""Counts, magnitudes and locations as text."""

from bendlab.lab.model.report import ReportData


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_subject(count: int, noun: str, singular: str = "is", plural: str = "are") -> str:
    """Return a count and the verb that agrees with it, such as "3 units are"."""
    return f"{format_count(count, noun)} {singular if count == 1 else plural}"


def format_sample_count(report: ReportData) -> str:
    """Return the amount of inspected data, such as "512 tokens"."""
    return format_count(report.samples, report.sample_name.removesuffix("s"))


def format_magnitude(value: float) -> str:
    """Return `value` in ASCII with two significant digits, such as "1,200" or "3.1e-07"."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e6 else f"{value:.2g}"


def format_operation(operation: str, module: str) -> str:
    """Return an operation with the path of its module, if it has one: "exp in “body.act”"."""
    name = operation or "an operation"
    return f"{name} in “{module}”" if module else name


def format_list(items: list[str]) -> str:
    """Return the non-empty list `items` as "a, b and c"."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last
