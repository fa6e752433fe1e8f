# A SQLite database that the agent can query and cannot change, because its server gets the file read-only.
#
# Try the policy:
#   $ capgate policy test
# Install the server, and make the sample database. The sandbox needs Linux and bubblewrap.
#   $ uv tool install mcp-server-sqlite==2025.4.25 --with "mcp<2"
#   $ sqlite3 data/shop.db ".read data/shop.sql"
# Review how your version of the tools differs from capgate.lock:
#   $ capgate pin
# Serve it to an MCP client on stdio, and answer its requests in another terminal:
#   $ capgate mcp --profile analyst
#   $ capgate approvals watch

version: 1

servers:
  db:
    command: [mcp-server-sqlite, --db-path, ./data/shop.db]
    # No pattern can tell what SQL does, so the database itself must refuse to change.
    # With PostgreSQL or MySQL, connect as a role that may only select.
    sandbox: {read: [./data]}

profiles:
  analyst:
    tools:
      db/list_tables: {}
      db/describe_table:
        args:
          table_name: {pattern: '\w+'}    # The server puts this into SQL as it is.
      db/read_query:
        # A query can read every row of every table. Keep what the agent must not see out of this file.
        args: {query: any}
        limits: [{max: 50, per: principal, window: 1h, otherwise: ask}]    # This counts queries, not rows.

      # Withheld: write_query, create_table and append_insight.
