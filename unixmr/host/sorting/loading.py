"""Loads the C module. `native` is None where this host cannot."""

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
        path = os.path.join(folder, "unixmr", "host", "sorting", "_native.abi3.so")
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
        from unixmr.host.sorting import _native
    except ImportError:
        return _installed_here()
    return _native


if TYPE_CHECKING:
    from unixmr.host.sorting import _native as native
else:
    native = _load()

__all__ = ["native"]
