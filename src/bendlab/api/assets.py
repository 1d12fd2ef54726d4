"""Access to the built web assets."""

from pathlib import Path


def get_page_file(name: str) -> Path:
    """Return the path of the built asset `name`.

    Raises:
        FileNotFoundError: If the page has not been built.
    """
    path = Path(__file__).parents[1] / "hosts" / "page" / name
    if not path.is_file():
        raise FileNotFoundError(
            f"The page is not built ({name} is missing). In a checkout, run scripts/build."
        )
    return path
