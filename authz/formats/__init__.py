"""Reading and writing values: JSON, schemas, times, addresses, certificates, and text that is safe to show."""
