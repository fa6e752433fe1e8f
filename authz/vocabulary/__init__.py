"""The words that every side shares: errors, reasons, states, limits and ids."""
