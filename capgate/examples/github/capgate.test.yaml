# Cases for `capgate policy test`. They start no server, and send nothing to GitHub.
version: 1
grant: {profile: triage, context: {owner: acme, repo: shop}}
cases:
  - name: reads issues and pull requests
    steps:
      - {call: github/list_issues, args: &shop {owner: acme, repo: shop}, expect: allow}
      - {call: github/get_issue, args: &issue {<<: *shop, issue_number: 7}, expect: allow}
      - {call: github/get_pull_request_files, args: &pull {<<: *shop, pull_number: 8}, expect: allow}

  - name: reads files, and no path leads out of the repository
    steps:
      - {call: github/get_file_contents, args: &file {<<: *shop, path: src/cart.py}, expect: allow}
      - {call: github/get_file_contents, args: {<<: *shop, path: ../../payroll/contents/README.md}, expect: deny}
      - {call: github/get_file_contents, args: {<<: *shop, path: "%2e%2e/%2e%2e/payroll"}, expect: deny}

  - name: sets the listed labels, and changes nothing else
    steps:
      - {call: github/update_issue, args: &label {<<: *issue, labels: [bug]}, expect: allow}
      - {call: github/update_issue, args: {<<: *issue, labels: [bug, auto-merge]}, expect: deny}
      - {call: github/update_issue, args: {<<: *label, state: closed}, expect: deny, reason: argument_not_allowed}

  - name: comments once a person agrees
    steps:
      - {call: github/add_issue_comment, args: &comment {<<: *issue, body: Which version is this?}, expect: pending}
      - approve: bob
      - {call: github/add_issue_comment, args: *comment, expect: allow, reason: approved}

  - name: a session for another repository cannot reach this one
    grant: {context: {owner: acme, repo: website}}
    steps: &refused
      - {call: github/list_issues, args: *shop, expect: deny}
      - {call: github/get_issue, args: *issue, expect: deny}
      - {call: github/get_pull_request_files, args: *pull, expect: deny}
      - {call: github/get_file_contents, args: *file, expect: deny}
      - {call: github/update_issue, args: *label, expect: deny}
      - {call: github/add_issue_comment, args: *comment, expect: deny}

  - name: nor can a session for another owner
    grant: {context: {owner: globex, repo: shop}}
    steps: *refused

  - name: neither searches nor merges
    steps:
      - {call: github/search_code, args: {q: "password org:acme"}, expect: deny, reason: tool_not_granted}
      - {call: github/merge_pull_request, args: *pull, expect: deny, reason: tool_not_granted}
