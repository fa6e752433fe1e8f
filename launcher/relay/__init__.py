"""The model relay: the agent talks to a local endpoint, and the launcher adds the key."""
