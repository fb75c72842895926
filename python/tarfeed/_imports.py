"""Libraries that only some users have."""

import importlib
from typing import Any


def require(module: str, needed_for: str) -> Any:
    """Imports on first use, so that `import tarfeed` is quick and needs no framework."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        package = {"PIL": "pillow", "av": "'tarfeed[video]'"}.get(module, module)
        raise ModuleNotFoundError(
            f"{needed_for} needs {module}; run `pip install {package}`", name=module
        ) from None
