"""Three layers, checked apart, so that a failure in one is not mistaken for a failure in another."""
