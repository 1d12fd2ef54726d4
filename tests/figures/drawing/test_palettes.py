from pathlib import Path

from bendlab.figures.drawing import palettes


def test_page_palettes_match_figure_palettes():
    path = Path(__file__).resolve().parents[3] / "web" / "src" / "canvas" / "palettes.json"
    assert path.read_text().strip() == palettes.serialize_palettes()
