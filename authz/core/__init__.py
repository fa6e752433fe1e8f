"""The decision itself: pure functions, with no I/O and no clock."""
