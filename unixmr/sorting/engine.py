"""Loads the native module, if this host can."""

import os
import sys
from typing import TYPE_CHECKING, Any

INTERFACE = 2


def _installed_here() -> Any:
    """On a host of another platform than the master's: the build of its own unixmr, if any."""
    import importlib.util
    import site

    if sys.flags.no_site:
        site.main()
    for folder in [*sys.path, site.getusersitepackages()]:
        path = os.path.join(folder, "unixmr", "sorting", "_native.abi3.so")
        spec = importlib.util.spec_from_file_location("_native", path)
        try:
            module = spec and importlib.util.module_from_spec(spec)
        except ImportError:
            continue
        if getattr(module, "INTERFACE", None) == INTERFACE:
            return module
    return None


def _load() -> Any:
    if os.environ.get("MR_SORTER") == "sort":
        return None
    try:
        from unixmr.sorting import _native
    except ImportError:
        return _installed_here()
    return _native


if TYPE_CHECKING:
    from unixmr.sorting import _native as native
else:
    native = _load()

HAS_NATIVE = native is not None
SORTER_NAME = "native" if HAS_NATIVE else "sort"

__all__ = ["HAS_NATIVE", "SORTER_NAME", "native"]
