"""The trusted side: signs tokens, starts agents and ends their sessions."""
