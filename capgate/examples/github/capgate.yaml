# One GitHub repository: the agent reads its code, issues and pull requests, sets labels, and asks before it posts.
#
# Try the policy:
#   $ capgate policy test
# Install the server, and set GITHUB_TOKEN to a fine-grained token for that repository alone:
#   $ npm install --global @modelcontextprotocol/server-github@2025.4.8
# Review how your version of the tools differs from capgate.lock:
#   $ capgate pin
# Serve it to an MCP client on stdio, and answer its requests in another terminal:
#   $ capgate mcp --profile triage --context owner=YOUR-ORG --context repo=YOUR-REPOSITORY
#   $ capgate approvals watch

version: 1

servers:
  github:
    command: [mcp-server-github]
    env: {GITHUB_PERSONAL_ACCESS_TOKEN: "${GITHUB_TOKEN}"}

profiles:
  triage:
    tools:
      github/list_issues:          # Anyone who can open an issue can put instructions into these results.
        args:
          <<: &repository
            owner: {equals: "{context.owner}"}
            repo: {equals: "{context.repo}"}
          state: any
          labels: any
          page: any
      github/get_issue:
        args: {<<: *repository, issue_number: any}
      github/get_pull_request_files:
        args: {<<: *repository, pull_number: any}
      github/get_file_contents:    # The server puts the path into a URL as it is. `path` refuses a `../` to another repository.
        args:
          <<: *repository
          path: {path: ["**"], pattern: '[\w./-]+'}

      github/update_issue:         # It cannot retitle, rewrite or close an issue. The new labels replace the old ones.
        args:
          <<: *repository
          issue_number: any
          labels: {one_of: [bug, documentation, enhancement, question]}
      github/add_issue_comment:    # No rule can tell whether a text gives away a secret, so a person reads it.
        args: {<<: *repository, issue_number: any, body: any}
        approval: {wait: 45s}

      # Withheld, among others, since `owner` and `repo` do not bound them:
      #   search_code, search_issues            name repositories inside a query
      #   create_branch, push_files             put a branch into a URL as it is, `../` included
      #   create_repository, fork_repository    make another repository
