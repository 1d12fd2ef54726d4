"""`bl.compare_reports` and its result."""

from bendlab.engine.errors import InputError, format_value
from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.comparison import ComparisonData, build_comparison
from bendlab.lab.reports.comparison_text import format_comparison_html, format_comparison_text


class Comparison(ComparisonData, frozen=True, kw_only=True):
    """What changed between two reports. It prints as tables, and shows in a notebook.

    Its attributes are those of `ComparisonData`.
    """

    def __repr__(self) -> str:
        return format_comparison_text(self)

    def _repr_html_(self) -> str:
        return format_comparison_html(self)


def compare_reports(before: ReportData, after: ReportData) -> Comparison:
    """Compare two checkpoints of a model, preferably inspected on the same batches.

    Args:
        before: The earlier report, from `bl.inspect` or `bl.load(path).report`.
        after: The later report.

    Returns:
        The faults and warnings that are new, remaining or resolved, and each site's changes.

    Raises:
        InputError: If either argument is not a report.
    """
    for name, report in (("before", before), ("after", after)):
        if not isinstance(report, ReportData):
            raise InputError(
                f"Expected {name} to be a report, from bl.inspect or bl.load(path).report, got "
                f"{format_value(report)}."
            )
    return build_comparison(before, after, Comparison)
