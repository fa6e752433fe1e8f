"""The console: pages for the people who approve and oversee. authz judges every call by who is asking."""
