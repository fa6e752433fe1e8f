"""How many files, pipes and sockets this process may have open."""

import sys
from contextlib import suppress

_ENOUGH = 65_536


def raise_descriptor_limit() -> int:
    """Raises the soft limit, which is often only 1,024, as far as the hard one allows. Gives the limit in force."""
    if sys.platform == "win32":
        return _ENOUGH
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return sys.maxsize
    wanted = max(soft, _ENOUGH if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH))
    with suppress(ValueError, OSError):  # macOS may allow less than its hard limit says.
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
