# Cases for `capgate policy test`. They start no server, so they do not try the read-only mount.
version: 1
grant: {profile: analyst}
cases:
  - name: explores and queries
    steps:
      - {call: db/list_tables, expect: allow}
      - {call: db/describe_table, args: {table_name: orders}, expect: allow}
      - {call: db/read_query, args: {query: SELECT sum(cents) FROM orders}, expect: allow}

  - name: a table's name holds no SQL
    call: db/describe_table
    args: {table_name: "orders); DROP TABLE orders; --"}
    expect: deny
    reason: argument_not_allowed

  - name: has no tool that writes
    call: db/write_query
    args: {query: DELETE FROM orders}
    expect: deny
    reason: tool_not_granted

  - name: asks after 50 queries in an hour
    steps:
      - &query {call: db/read_query, args: {query: SELECT * FROM orders}, expect: allow}
      - {<<: *query, repeat: 49}
      - {<<: *query, expect: pending}
      - wait: 2h
      - *query
