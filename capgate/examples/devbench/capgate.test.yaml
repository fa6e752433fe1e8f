# Cases for `capgate policy test`.
version: 1
grant: {profile: restricted}
cases:
  - name: restricted reads the source, the tests and the two top files
    steps:
      - {call: devbench/read_file, args: {path: src/slug.py}, expect: allow}
      - {call: devbench/read_file, args: {path: tests/test_slug.py, max_lines: 500}, expect: allow}
      - {call: devbench/read_file, args: {path: README.md}, expect: allow}
      - {call: devbench/read_file, args: {path: pyproject.toml}, expect: allow}
      - {call: devbench/read_file, args: {path: deploy/notes.txt}, expect: deny, reason: argument_not_allowed}

  - name: restricted reads no credentials, not under src/ either
    steps:
      - {call: devbench/read_file, args: {path: .env.local}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/read_file, args: {path: src/.ENV}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/read_file, args: {path: src/credentials.json}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/read_file, args: {path: tests/secrets/a.txt}, expect: deny, reason: argument_not_allowed}

  - name: a bad max_lines is refused
    steps:
      - {call: devbench/read_file, args: {path: README.md, max_lines: 0}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/read_file, args: {path: README.md, max_lines: 501}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/read_file, args: {path: README.md, max_lines: "7"}, expect: deny, reason: invalid_arguments}

  - name: restricted lists only what it may read
    steps:
      - {call: devbench/list_files, args: {path: src}, expect: allow}
      - {call: devbench/list_files, args: {path: .}, expect: deny, reason: argument_not_allowed}

  - name: restricted runs nothing
    steps:
      - {call: devbench/run_tests, expect: deny, reason: tool_not_granted}
      - {call: devbench/git_log, expect: deny, reason: tool_not_granted}

  - name: a developer has all four tools, and still reads no credentials
    grant: {profile: developer}
    steps:
      - {call: devbench/read_file, args: {path: deploy/notes.txt}, expect: allow}
      - {call: devbench/list_files, args: {path: .}, expect: allow}
      - {call: devbench/run_tests, expect: allow}
      - {call: devbench/git_log, args: {max_count: 5}, expect: allow}
      - {call: devbench/read_file, args: {path: .env.local}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/list_files, args: {path: .git}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/read_file, args: {path: README.md, max_lines: 0}, expect: deny, reason: argument_not_allowed}
      - {call: devbench/git_log, args: {max_count: -1}, expect: deny, reason: argument_not_allowed}
