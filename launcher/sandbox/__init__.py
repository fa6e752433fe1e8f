"""The bubblewrap sandbox.

`start` plans the sandbox, in the launcher. `outside` is the process that the launcher starts to run bubblewrap,
and `init` is the first process inside. `outside` and `init` may import only the standard library and this package.
"""

CANNOT_START = 125
DID_NOT_START = "capgate: the sandbox did not start: "
