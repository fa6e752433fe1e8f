# Cases for `capgate policy test`. They start no browser, so they do not try the sandbox's list of hosts.
version: 1
grant: {profile: reader}
cases:
  - name: reads the listed sites
    steps:
      - {call: browser/browser_navigate, args: {url: "https://docs.python.org/3/"}, expect: allow}
      - {call: browser/browser_snapshot, expect: allow}
      - {call: browser/browser_click, args: {element: Tutorial, target: e12}, expect: allow}
      - {call: browser/browser_navigate_back, expect: allow}
      - {call: browser/browser_close, expect: allow}

  - name: opens nothing else
    steps:
      - {call: browser/browser_navigate, args: {url: "https://docs.python.org.evil.example/"}, expect: deny}
      - {call: browser/browser_navigate, args: {url: "https://docs.python.org@evil.example/"}, expect: deny}
      - {call: browser/browser_navigate, args: {url: "file:///etc/passwd"}, expect: deny}

  - name: enters the user's words, and asks about others
    steps:
      - {turn: [], prompt: Look up context managers in the Python manual.}
      - {call: browser/browser_type, args: {target: e5, text: context managers, submit: true}, expect: allow}
      - &other {call: browser/browser_type, args: {target: e5, text: with statement}, expect: pending}
      - approve: bob
      - {<<: *other, expect: allow, reason: approved}

  - name: saves no file and runs no code
    steps:
      - {call: browser/browser_snapshot, args: {filename: page.md}, expect: deny, reason: argument_not_allowed}
      - {call: browser/browser_evaluate, args: {function: () => document.cookie}, expect: deny, reason: tool_not_granted}
