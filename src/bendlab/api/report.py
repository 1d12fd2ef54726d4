"""The result of `bl.inspect`, with its findings, figure, tables and file."""

from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
lazy from matplotlib.figure import Figure

from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.findings import Finding, Verdict, derive_findings, derive_verdict
from bendlab.lab.reports.metrics import compute_metrics
from bendlab.lab.reports.terminal_text import format_report_text
from bendlab.lab.storage.atomic_write import write_atomically
from bendlab.lab.storage.output_files import check_output_path
lazy from bendlab.api.report_html import build_html_document, build_html_fragment
lazy from bendlab.figures.plot import plot
lazy from bendlab.lab.storage.scene_files import write_scene_file


class Report(ReportData, frozen=True, kw_only=True):
    """The activation statistics of a model. It prints as a table, and opens without PyTorch.

    Its stored attributes are those of `ReportData`.
    """

    @property
    def findings(self) -> list[Finding]:
        """The diagnoses and their advice, the most severe first."""
        return derive_findings(self)

    @property
    def verdict(self) -> Verdict:
        """The conclusion, as a `level` and one sentence of `text`."""
        return derive_verdict(self.findings)

    def to_metrics(self) -> dict[str, float]:
        """Return a flat dictionary of finite numbers, for an experiment tracker.

        Returns:
            Totals such as "loss" and "fault_count", and keys such as "sites/NAME/gradient_norm"
            and "parameters/NAME/gradient_ratio". A number that was not measured has no key.
        """
        return compute_metrics(self)

    def plot(self, **options: Any) -> Figure:
        """Return the figure of `bl.plot(report, **options)`."""
        return plot(self, **options)

    def to_json(self) -> str:
        """Return the report as JSON text."""
        return msgspec.json.encode(self).decode()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the report, atomically.

        Args:
            path: A `.json` file, which Bendlab opens, or an `.html` file, which any browser opens
                without a network. Missing parent directories are created.

        Raises:
            InputError: If `path` has another suffix or is read-only.
        """
        check_output_path(path, [".json", ".html"])
        if Path(path).suffix.lower() == ".html":
            write_atomically(path, build_html_document(self).encode())
        else:
            write_scene_file(path, self.to_json().encode() + b"\n")

    def __repr__(self) -> str:
        return format_report_text(self)

    def _repr_html_(self) -> str:
        return build_html_fragment(self)
