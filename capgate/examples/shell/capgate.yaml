# A shell in a sandbox: a few commands run at once, and a person sees every other one first.
#
# Try the policy:
#   $ capgate policy test
# Install the server, and make the sample a repository. The sandbox needs Linux and bubblewrap.
#   $ npm install --global mcp-server-commands@0.5.0
#   $ git init project
# Review how your version of the tool differs from capgate.lock:
#   $ capgate pin
# Serve it to an MCP client on stdio, and answer its requests in another terminal:
#   $ capgate mcp --profile developer
#   $ capgate approvals watch

version: 1

servers:
  shell:
    command: [mcp-server-commands]
    cwd: ./project
    # A rule sees the command line, not what the program does next. The sandbox bounds that, and has no network.
    sandbox:
      write: [./project]
      read: [./project/.git]       # A hook that was planted here would later run outside the sandbox.
      # This cannot hide a copy in git's history. The templates stay open, since git fails on a hidden file it tracks.
      hide: ["**/.env*", "!**/.env.example", "!**/.env.sample", "!**/.env.template"]

profiles:
  developer:
    tools:
      shell/run_command:
        args:                      # `workdir` and `stdin` are not named, so they are refused.
          command:
            shell:
              - {run: git status, flags: [--short, -s, -sb]}
              - {run: git log, flags: [--oneline, --stat, "--max-count=*", "-<number>"]}
              - {run: git diff, flags: [--stat, --staged]}
              - {run: ls, flags: [-l, -a, -la], operands: &code {path: ["src/**", "tests/**"]}}
              - {run: cat, operands: *code}
              # This runs whatever is in the tests. An agent that can edit them can run any code in the sandbox.
              - {run: python3 -m unittest, flags: [-v], operands: {path: ["tests/**"]}}
            otherwise: ask         # Without this line, every other command is denied.
