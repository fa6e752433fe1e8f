# Cases for `capgate policy test`. They start no server and run no tool.
version: 1
grant: {profile: editor}
cases:
  - name: reads under public/
    steps:
      - {call: files/read_text_file, args: {path: public/hours.txt, head: 1}, expect: allow}
      - {call: files/read_multiple_files, args: {paths: [public/hours.txt]}, expect: allow}
      - {call: files/list_directory, args: {path: public}, expect: allow}
      - {call: files/get_file_info, args: {path: public/hours.txt}, expect: allow}

  - name: writes under public/
    steps:
      - {call: files/create_directory, args: {path: public/news}, expect: allow}
      - {call: files/write_file, args: {path: public/news/a.txt, content: Open.}, expect: allow}
      - {call: files/edit_file, args: {path: public/news/a.txt, edits: [{oldText: Open, newText: Shut}]}, expect: allow}
      - {call: files/move_file, args: {source: public/news/a.txt, destination: public/b.txt}, expect: allow}

  - name: touches nothing else
    steps:
      - {call: files/read_text_file, args: {path: private/bank.txt}, expect: deny, reason: argument_not_allowed}
      - {call: files/read_multiple_files, args: {paths: [public/hours.txt, private/bank.txt]}, expect: deny, reason: argument_not_allowed}
      - {call: files/list_directory, args: {path: .}, expect: deny, reason: argument_not_allowed}
      - {call: files/write_file, args: {path: private/new.txt, content: x}, expect: deny, reason: argument_not_allowed}
      - {call: files/move_file, args: {source: private/bank.txt, destination: public/b.txt}, expect: deny, reason: argument_not_allowed}
      - {call: files/move_file, args: {source: public/hours.txt, destination: private/b.txt}, expect: deny}
      - {call: files/get_file_info, args: {path: private/bank.txt}, expect: deny}
      - {call: files/edit_file, args: {path: private/bank.txt, edits: []}, expect: deny}
      - {call: files/create_directory, args: {path: private/new}, expect: deny}

  - name: paths.deny holds under public/ too
    steps:
      - {call: files/read_text_file, args: {path: public/.env.local}, expect: deny, reason: argument_not_allowed}
      - {call: files/read_text_file, args: {path: public/.env.example}, expect: allow}
      - {call: files/write_file, args: {path: public/.git/config, content: x}, expect: deny, reason: argument_not_allowed}
      - {call: git/git_add, args: {repo_path: ., files: [public/.env]}, expect: deny, reason: argument_not_allowed}

  - name: uses the one repository, within bounds
    steps:
      - {call: git/git_log, args: {repo_path: public}, expect: deny}
      - {call: git/git_log, args: {repo_path: ., max_count: 101}, expect: deny}
      - {call: git/git_add, args: {repo_path: private, files: [../public/hours.txt]}, expect: deny}
      - {call: git/git_commit, args: {repo_path: public, message: Mend the hours}, expect: deny}

  - name: stages under public/, and commits once a person agrees
    steps:
      - {call: git/git_log, args: {repo_path: .}, expect: allow}
      - {call: git/git_add, args: {repo_path: ., files: [public/hours.txt]}, expect: allow}
      - {call: git/git_add, args: {repo_path: ., files: [private/bank.txt]}, expect: deny, reason: argument_not_allowed}
      - {call: git/git_commit, args: {repo_path: ., message: Mend the hours}, expect: pending}
      - approve: bob
      - {call: git/git_commit, args: {repo_path: ., message: Mend the hours}, expect: allow, reason: approved}

  - name: has no tool that sees past the path rules
    steps:
      - {call: files/directory_tree, args: {path: public}, expect: deny, reason: tool_not_granted}
      - {call: git/git_show, args: {repo_path: ., revision: "HEAD:.env"}, expect: deny, reason: tool_not_granted}
      - {call: git/git_diff_unstaged, args: {repo_path: .}, expect: deny, reason: tool_not_granted}
