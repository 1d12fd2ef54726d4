"""Writes a monitor's observations as TensorBoard events."""

from os import PathLike, fspath
from typing import Self

import numpy as np
lazy from torch.utils.tensorboard import SummaryWriter

from bendlab.engine.errors import InputError, format_value
from bendlab.lab.model.measurements import Histogram
from bendlab.lab.model.report import ReportData
from bendlab.pytorch.monitoring.integrations.requirements import require_package


class TensorBoardLog:
    """A `log` for `bl.monitor_training` that writes scalars and histograms for TensorBoard.

    Each observation is flushed. As a context manager, it calls `close` at the end of the block.

    Args:
        destination: A directory for a new event file, or a `SummaryWriter` to share.
        prefix: The start of every tag, which separates them from the training loop's own.

    Raises:
        ModuleNotFoundError: If `destination` is a directory, and TensorBoard is not installed.
        InputError: If `destination` is neither a directory nor a writer.
    """

    def __init__(
        self, destination: str | PathLike[str] | SummaryWriter, *, prefix: str = "bendlab/"
    ) -> None:
        self._prefix = prefix
        self._directory: str | None = None
        self._writer: SummaryWriter | None = None
        if isinstance(destination, str | PathLike):
            require_package("tensorboard", "TensorBoardLog")
            self._directory = fspath(destination)
        elif hasattr(destination, "add_histogram_raw"):
            self._writer = destination
        else:
            raise InputError(
                "Expected destination to be a directory or a SummaryWriter, got "
                f"{format_value(destination)}."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __call__(self, metrics: dict[str, float], step: int) -> None:
        """Write each of `metrics` as a scalar at `step`."""
        writer = self._open_writer()
        for name, value in metrics.items():
            writer.add_scalar(self._prefix + name, value, step)
        writer.flush()

    def log_report(self, report: ReportData, step: int) -> None:
        """Write each site's histograms of z and of log₁₀|∂L/∂z| at `step`."""
        for site in report.sites:
            tag = f"{self._prefix}sites/{site.name}"
            self._write_histogram(f"{tag}/input", site.input_histogram, step)
            self._write_histogram(f"{tag}/log10_gradient", site.gradient_histogram, step)
        self._open_writer().flush()

    def close(self) -> None:
        """Close the event file. A writer that was passed in stays open."""
        if self._directory is not None and self._writer is not None:
            self._writer.close()
            self._writer = None

    def _open_writer(self) -> SummaryWriter:
        """Return the writer. It is created on first use, so ranks that never log make no file."""
        if self._writer is None:
            self._writer = SummaryWriter(self._directory)
        return self._writer

    def _write_histogram(self, tag: str, histogram: Histogram | None, step: int) -> None:
        if histogram is None or not any(histogram.counts):
            return
        edges = np.array(histogram.edges)
        counts = np.array(histogram.counts)
        centers = (edges[:-1] + edges[1:]) / 2
        # TensorBoard stores the right edge of each bin, so an empty bin holds the leftmost edge.
        # The sums are estimates from the bin centers.
        self._open_writer().add_histogram_raw(
            tag,
            min=edges[0],
            max=edges[-1],
            num=counts.sum(),
            sum=counts @ centers,
            sum_squares=counts @ centers**2,
            bucket_limits=histogram.edges,
            bucket_counts=[0, *histogram.counts],
            global_step=step,
        )
