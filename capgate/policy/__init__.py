"""The policy tools: check, test, explain, replay, suggest and apply."""
