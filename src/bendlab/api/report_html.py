"""A report as self-contained HTML, for a file and for a notebook's output.

The HTML holds the page's own report component and its frame. Where scripts do not run, as in a
mail preview or an untrusted notebook, the findings and the table of sites show as plain HTML.
"""

import base64
import gzip
import hashlib
from html import escape

import msgspec

from bendlab.api.assets import get_page_file
from bendlab.lab.model.report import ReportData
from bendlab.lab.rendering.report.frame import (
    ReportOverview,
    ReportSite,
    build_overview,
    build_site,
)
from bendlab.lab.reports.static_html import format_report_html
from bendlab.lab.reports.summary import format_title

MAX_EMBEDDED_UNITS = 32_768
"""The number of units whose own data is embedded. Other sites show their units sorted."""

_DOCUMENT_STYLE = """
html { color-scheme: light dark; background: light-dark(#f7f6f2, #0f1117) }
body { margin: 0; font: 14px/1.45 system-ui, sans-serif }
h1 { position: absolute; clip-path: inset(50%); margin: 0; width: 1px; overflow: hidden }
.bendlab-static-report { margin: 16px }
th, td { padding: 2px 8px; text-align: right }
"""


def build_html_document(report: ReportData) -> str:
    """Return `report` as an HTML document, which loads nothing and follows the system theme."""
    script = _read_script()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    title = escape(f"{format_title(report)}: Bendlab report")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_DOCUMENT_STYLE}</style></head>"
        f"<body><main><h1>{title}</h1>{build_html_fragment(report)}</main></body></html>\n"
    )


def build_html_fragment(report: ReportData) -> str:
    """Return `report` as HTML for a notebook's output, which follows the notebook's theme."""
    overview = build_overview(report)
    content = {"overview": overview, "sites": _build_sites(report, overview)}
    payload = base64.b64encode(gzip.compress(msgspec.json.encode(content), 6, mtime=0)).decode()
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" data-bendlab-report="{payload}">'
        f'<div class="bendlab-static-report">{format_report_html(report)}</div></div>'
        f'<script type="module">{_read_script()}</script>'
    )


def _read_script() -> str:
    return get_page_file("report.js").read_text(encoding="utf-8")


def _build_sites(report: ReportData, overview: ReportOverview) -> list[ReportSite]:
    """Build every site. Those that findings name get their share of `MAX_EMBEDDED_UNITS` first."""
    named = [finding.site_index for finding in overview.findings if finding.site_index is not None]
    remaining_count = MAX_EMBEDDED_UNITS
    sites = {}
    for index in dict.fromkeys([*named, *range(len(report.sites))]):
        unit_count = report.sites[index].units
        with_units = unit_count <= remaining_count
        if with_units:
            remaining_count -= unit_count
        sites[index] = build_site(report, index, with_units)
    return [sites[index] for index in sorted(sites)]
