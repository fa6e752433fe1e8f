# The unmodified filesystem and git servers on one repository, of which the agent may touch only public/.
#
# Try the policy:
#   $ capgate policy test
# Install the two servers, and make the sample a repository:
#   $ npm install --global @modelcontextprotocol/server-filesystem
#   $ pipx install mcp-server-git
#   $ git init project
#   $ git -C project add .
#   $ git -C project commit -m "Add the sample"
# Review how your versions of the tools differ from capgate.lock:
#   $ capgate pin
# Serve it to an MCP client on stdio, and approve its commits in another terminal:
#   $ capgate mcp --profile editor
#   $ capgate approvals watch

version: 1

servers:
  files:
    command: [mcp-server-filesystem, ./project]
    paths:
      root: ./project
      args: [path, paths, source, destination]
      # No tool may be given these, whatever a profile grants. git obeys a .git folder and a .gitattributes file.
      deny: &off-limits ["**/.env*", "**/.git*", "!**/.env.example", "!**/.env.sample", "!**/.env.template"]
  git:
    command: [mcp-server-git, --repository, ./project]
    paths:
      root: ./project
      args:
        - repo_path
        # git would expand `*k.txt` into private/, so a pattern is refused, and so is a folder.
        - {name: files, relative_to: repo_path, wildcards: true}
      deny: *off-limits

profiles:
  editor:
    tools:
      files/read_text_file:
        args:
          path: &public {path: ["public/**"]}
          head: any
          tail: any
      files/read_multiple_files:
        args: {paths: *public}
      files/list_directory:                    # the names in one folder, a .env among them
        args: {path: *public}
      files/get_file_info:
        args: {path: *public}
      files/write_file:
        args: {path: *public, content: any}
      files/edit_file:
        args: {path: *public, edits: any, dryRun: any}
      files/create_directory:
        args: {path: *public}
      files/move_file:                         # of files: a folder with something in it is refused
        args: {source: *public, destination: *public}

      git/git_log:                             # authors and messages, and no file's name or content
        args:
          repo_path: &repository {path: ["."]}    # never a folder that the agent could make into a repository
          max_count: {min: 1, max: 100, optional: true}
      git/git_add:
        args: {repo_path: *repository, files: *public}
      git/git_commit:                          # it runs the repository's hooks, and takes in what you have staged too
        args: {repo_path: *repository, message: any}
        approval: {wait: 45s}

      # Withheld, since no path rule can see what they reach:
      #   files/directory_tree, files/search_files     name everything below a folder
      #   git/git_status                               names changed files anywhere
      #   git/git_diff*, git/git_show                  print any file, as in HEAD:.env
      #   git/git_checkout, git/git_reset              rewrite the whole tree, or the whole index
