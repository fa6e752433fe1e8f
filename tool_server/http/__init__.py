"""`serve tools`: Streamable HTTP for many sessions at once."""
