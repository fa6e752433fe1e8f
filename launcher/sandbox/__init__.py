"""The bubblewrap sandbox.

`start` plans it, in the launcher. `outside` is the process that the launcher starts, and that runs
bubblewrap. `init` is the first process inside. Those two, and what they import, use the standard library alone.
"""

CANNOT_START = 125
DID_NOT_START = "capgate: the sandbox did not start: "
