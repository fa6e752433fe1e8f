"""The built-in desk: documents and tickets on SQLite."""
