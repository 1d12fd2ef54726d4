"""Checks that an optional library is installed."""

from importlib.util import find_spec


def require_package(package: str, public_name: str) -> None:
    """Raise `ModuleNotFoundError` for `bl.<public_name>` unless `package` is installed."""
    if find_spec(package) is None:
        message = f"bl.{public_name} needs the package {package}: pip install {package}"
        raise ModuleNotFoundError(message, name=package)
