# Cases for `capgate policy test`. They start no server and run no command.
version: 1
grant: {profile: developer}
cases:
  - name: the listed commands run at once
    steps:
      - {call: shell/run_command, args: {command: git status --short}, expect: allow}
      - {call: shell/run_command, args: {command: git log --oneline --max-count=5}, expect: allow}
      - {call: shell/run_command, args: {command: git diff --stat}, expect: allow}
      - {call: shell/run_command, args: {command: ls -l src}, expect: allow}
      - {call: shell/run_command, args: {command: cat 'src/greeting.py'}, expect: allow}
      - {call: shell/run_command, args: {command: python3 -m unittest -v tests/test_greeting.py}, expect: allow}

  - name: a listed program asks when it has other flags or operands
    steps:
      - {call: shell/run_command, args: {command: git diff --no-index /dev/null .env}, expect: pending}
      - {call: shell/run_command, args: {command: git log --output=src/greeting.py}, expect: pending}
      - {call: shell/run_command, args: {command: cat src/../.env}, expect: pending}

  - name: anything more than one simple command asks
    steps:
      - {call: shell/run_command, args: {command: git status; rm -r src}, expect: pending}
      - {call: shell/run_command, args: {command: cat src/$(id)}, expect: pending}
      - {call: shell/run_command, args: {command: git diff > src/greeting.py}, expect: pending}

  - name: an approval is for one run of one command
    steps:
      - &mkdir {call: shell/run_command, args: {command: mkdir docs}, expect: pending}
      - approve: bob
      - {<<: *mkdir, expect: allow, reason: approved}
      - *mkdir

  - name: the folder and the input cannot be chosen
    steps:
      - {call: shell/run_command, args: {command: git status, workdir: /tmp}, expect: deny, reason: argument_not_allowed}
      - {call: shell/run_command, args: {command: git status, stdin: text}, expect: deny, reason: argument_not_allowed}
