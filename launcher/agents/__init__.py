"""Turning what the user typed after `run` into a process: its relay, its adapter and its sandbox."""
