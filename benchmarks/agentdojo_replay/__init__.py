"""AgentDojo's ground-truth calls, replayed through the real authz service. See docs/agentdojo.md."""
