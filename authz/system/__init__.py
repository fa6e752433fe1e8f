"""The operating system: files, locks, processes and sockets, and all that differs on Windows."""
