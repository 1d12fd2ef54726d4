"""Write the constants that the page shares with Python to src/python_constants.ts.

The output is committed, because the page is bundled before the package can be imported.
With `--check`, nothing is written, and the exit status says whether the file is current.
"""

import json
import sys
from pathlib import Path

import msgspec

from bendlab.engine.units.statistics import VERDICTS
from bendlab.hosts import notebook, server
from bendlab.lab.formatting import numbers
from bendlab.lab.rendering.class_map import MAX_SHAPED_CLASSES
from bendlab.lab.rendering.region_overlay import REGION_COLOR_COUNT
from bendlab.lab.rendering.report.unit_colors import UnitColor
from bendlab.lab.session.protocol import ARRAY_TYPES
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_files import MAX_FILE_BYTES
from bendlab.lab.views.train.diagram import MAX_DIAGRAM_UNITS

OUTPUT_PATH = Path(__file__).with_name("src") / "python_constants.ts"


def get_field_limits(struct: type[msgspec.Struct]) -> dict[str, dict[str, float]]:
    """Return the inclusive bounds of each field of `struct`, whose fields must be numeric."""
    properties = msgspec.json.schema(struct)["$defs"][struct.__name__]["properties"]
    return {
        name: {"min": schema["minimum"], "max": schema["maximum"]}
        for name, schema in properties.items()
    }


def render_module() -> str:
    """Return the TypeScript source that declares the constants."""
    constants = {
        "ARRAY_TYPES": ARRAY_TYPES,
        "CHUNK_BYTES": notebook.CHUNK_BYTES,
        "EXACT_TOLERANCE": numbers.EXACT_TOLERANCE,
        "MAX_DIAGRAM_UNITS": MAX_DIAGRAM_UNITS,
        "MAX_FILE_BYTES": MAX_FILE_BYTES,
        "MAX_FIXED_EXPONENT": numbers.MAX_FIXED_EXPONENT,
        "MAX_SHAPED_CLASSES": MAX_SHAPED_CLASSES,
        "MIN_FIXED_EXPONENT": numbers.MIN_FIXED_EXPONENT,
        "PUBLIC_PROTOCOL": server.PUBLIC,
        "REGION_COLOR_COUNT": REGION_COLOR_COUNT,
        "RESTRICTED_PROTOCOL": server.RESTRICTED,
        "SCREEN_LIMITS": get_field_limits(Screen),
        "TOKEN_PROTOCOL_PREFIX": server.TOKEN_PREFIX,
        "UNIT_COLOR_CODES": {color.name: color.value for color in UnitColor},
        "VERDICTS": VERDICTS,
    }
    declarations = [
        f"export const {name} = {json.dumps(value)} as const;\n"
        for name, value in constants.items()
    ]
    return "// Written by web/python_constants.py.\n\n" + "".join(declarations)


def main() -> None:
    """Write the module or, with `--check`, compare it with the committed one."""
    source = render_module()
    if "--check" not in sys.argv:
        OUTPUT_PATH.write_text(source, newline="\n")
    elif OUTPUT_PATH.read_text() != source:
        sys.exit(f"{OUTPUT_PATH} is out of date. Run web/python_constants.py.")


if __name__ == "__main__":
    main()
