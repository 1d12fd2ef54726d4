"""`bendlab regions`: count a network's linear regions, and write them out."""

import io
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from cyclopts import Parameter
from rich.progress import TimeElapsedColumn

from bendlab.api.scene_io import load
from bendlab.cli.progress import INTERRUPTED_STATUS, create_progress_bar
from bendlab.engine import limits
from bendlab.engine.regions import Regions, SearchProgress
from bendlab.engine.regions import regions as find_regions
from bendlab.engine.rounding import round_significant
from bendlab.engine.types import Window
from bendlab.engine.units import get_unit_layers
from bendlab.lab.reports.findings import format_count
from bendlab.lab.storage.atomic_write import write_atomically
from bendlab.lab.storage.output_files import check_output_path
from bendlab.lab.views.registry import require_network_view


def regions(
    file: Path,
    /,
    *,
    window: Annotated[Window | None, Parameter(allow_leading_hyphen=True)] = None,
    limit: int = limits.MAX_REGIONS,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
) -> None:
    """Find a network's exact linear regions.

    Args:
        file: A scene file.
        window: XMIN XMAX YMIN YMAX, in place of the scene's own window.
        limit: Stop when the running count passes this.
        output: Write every polygon and its affine map to a .json or .npz file.
    """
    if output is not None:
        check_output_path(
            output, list(_ENCODERS), is_suffix_required=True, name="--output", input_paths=[file]
        )
    scene = load(file)
    require_network_view(scene, "search for regions")
    region_count = 1
    with create_progress_bar(TimeElapsedColumn()) as bar:
        task = bar.add_task("Cutting", total=1)

        def update_progress(progress: SearchProgress) -> None:
            nonlocal region_count
            region_count = progress.regions
            bar.update(task, completed=progress.share, description=f"{region_count:,} regions")

        try:
            result = find_regions(
                scene.network, window or scene.window, limit=limit, progress=update_progress
            )
        except KeyboardInterrupt:
            print(f"Stopped at {region_count:,} regions. Nothing was written.", file=sys.stderr)
            sys.exit(INTERRUPTED_STATUS)
    print(_format_summary(result))
    if output is not None:
        write_atomically(output, _ENCODERS[output.suffix.lower()](result))
        print(f"Wrote {output}")


def _format_summary(result: Regions) -> str:
    left, right, bottom, top = result.window
    areas = result.areas
    layers = get_unit_layers(result.network)
    # Each crease splits one region in two, so these are the counts after each layer.
    counts = 1 + np.bincount(result.crease_layers, minlength=len(layers)).cumsum()
    return "\n".join(
        [
            f"{format_count(len(result), 'region')} for x from {left:g} to {right:g} "
            f"and y from {bottom:g} to {top:g}",
            f"Areas: smallest {round_significant(areas.min(), 3):g}, "
            f"median {round_significant(np.median(areas), 3):g}, "
            f"largest {round_significant(areas.max(), 3):g}, total {areas.sum():.6g}",
            *(f"After layer {index + 1}: {count:,}" for index, count in enumerate(counts)),
        ]
    )


def _encode_json(result: Regions) -> bytes:
    rows = (
        msgspec.json.encode(
            {"polygon": corners.tolist(), "area": area, "A": matrix.tolist(), "b": offset.tolist()}
        )
        for corners, area, matrix, offset in zip(
            result.polygons(), result.areas.tolist(), *result.affines(), strict=True
        )
    )
    window = msgspec.json.encode(result.window)
    return b'{"window":%s,"regions":[\n%s\n]}\n' % (window, b",\n".join(rows))


def _encode_npz(result: Regions) -> bytes:
    matrices, offsets = result.affines()
    buffer = io.BytesIO()
    np.savez(
        buffer,
        window=result.window,
        vertices=result.vertices,
        starts=result.starts,
        areas=result.areas,
        A=matrices,
        b=offsets,
    )
    return buffer.getvalue()


_ENCODERS = {".json": _encode_json, ".npz": _encode_npz}
