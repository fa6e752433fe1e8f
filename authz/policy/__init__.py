"""Profiles, constraints, conditions and pinned tool definitions."""
