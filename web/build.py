"""Bundle the page into the Python package. Hatch runs this for every wheel and editable install."""

import os
import shutil
import subprocess
from importlib.metadata import files
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

WEB_DIRECTORY = Path(__file__).resolve().parent
OUTPUT_DIRECTORY = WEB_DIRECTORY.parent / "src" / "bendlab" / "hosts" / "page"


def bundle_page() -> None:
    """Bundle each module in src/hosts into one self-contained script."""
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    # The system's certificates too, so that a company's package mirror is trusted.
    environment = {"DENO_TLS_CA_STORE": "system,mozilla", "DENO_NO_UPDATE_CHECK": "1", **os.environ}
    entries = sorted(str(path) for path in (WEB_DIRECTORY / "src" / "hosts").glob("*.ts"))
    options = ["--quiet", "--minify", "--platform=browser", f"--outdir={OUTPUT_DIRECTORY}"]
    # deno.find_deno_bin() does not look in pip's isolated build environment; the record does.
    deno = next(file for file in files("deno") if file.name in ("deno", "deno.exe")).locate()
    subprocess.run(
        [deno, "bundle", *options, *entries], cwd=WEB_DIRECTORY, env=environment, check=True
    )
    shutil.copy(WEB_DIRECTORY / "index.html", OUTPUT_DIRECTORY)


class PageHook(BuildHookInterface):
    """Builds the page, and adds it to the wheel."""

    def initialize(self, version: str, build_data: dict[str, list[str]]) -> None:
        """Bundle the page before Hatch collects the files."""
        bundle_page()
        build_data["artifacts"].append("/src/bendlab/hosts/page")


if __name__ == "__main__":
    bundle_page()
