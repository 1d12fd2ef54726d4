"""A history as plain HTML for a notebook's output: its figure and its dated findings."""

import base64
from html import escape

from msgspec.structs import replace

from bendlab.figures.drawing.panel import PlotOptions
from bendlab.figures.drawing.theme import get_theme
from bendlab.figures.plot import draw_figure
from bendlab.lab.model.history import HistoryData
from bendlab.lab.reports.history.dating import date_findings
from bendlab.lab.reports.history.text import (
    format_history_text,
    format_history_verdict,
    format_persistence,
)
from bendlab.lab.reports.static_html import format_finding_html

_FIGURE_DPI = 200


def build_history_html(history: HistoryData) -> str:
    """Return `history` as HTML that runs no script."""
    observations = history.observations
    if not observations:
        return f"<p>{escape(format_history_text(observations))}</p>"
    figure = draw_figure(history, None, PlotOptions(get_theme("light")), _FIGURE_DPI)
    image = base64.b64encode(figure.to_bytes()).decode()
    width = round(_FIGURE_DPI / 2 * figure.get_figwidth())
    description = escape(f"Charts against steps. {format_history_verdict(observations)}.")
    parts = [
        f'<img src="data:image/png;base64,{image}" alt="{description}" width="{width}" '
        'style="max-width:100%">'
    ]
    for finding in date_findings(observations):
        title = f"{finding.title}, at step {finding.step:,}"
        cause = f"{finding.cause} {format_persistence(finding, observations[-1])}"
        parts.append(format_finding_html(replace(finding, title=title, cause=cause)))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
