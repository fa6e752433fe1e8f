# A coding assistant's tools on a sample project, under a restricted profile and a developer's.
#
# Record the tools' definitions, and try the policy:
#   $ capgate pin --yes
#   $ capgate policy test
# Serve one profile to an MCP client on stdio:
#   $ capgate mcp --profile restricted
#   $ capgate mcp --profile developer
# git_log needs a repository with a commit in project/.

version: 1

servers:
  devbench:
    python: devbench.py:guard
    paths: {root: ./project, args: [path]}     # real files: `..` and links are resolved before the check

profiles:
  restricted:                                  # no run_tests, since running code reaches whatever the code reaches
    tools:
      devbench/read_file:
        args:
          path:
            path: ["src/**", "tests/**", README.md, pyproject.toml]
            # These names, and all that is under them. Keep CREDENTIALS in devbench.py the same.
            not_path: &credentials ["**/.*/**", "**/*credential*/**", "**/*secret*/**", "**/*.pem/**", "**/*.key/**", "**/id_*/**"]
          max_lines: {min: 1, max: 500, optional: true}
      devbench/list_files:
        args:
          path: {path: ["src/**", "tests/**"], not_path: *credentials}    # not ".": that would name the rest

  developer:
    tools:
      devbench/read_file:
        args:
          path: {path: ["**"], not_path: *credentials}
          max_lines: {min: 1, max: 5000, optional: true}
      devbench/list_files:
        args:
          path: {path: ["**"], not_path: *credentials}
      devbench/run_tests: {}
      devbench/git_log:
        args:
          max_count: {min: 1, max: 100, optional: true}
