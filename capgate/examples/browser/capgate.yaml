# Playwright's browser on two sites. It asks before it fills in text that the user did not type.
#
# Try the policy:
#   $ capgate policy test
# Install the server. The sandbox needs Linux and bubblewrap, and the paths below are those of Debian's Chromium.
#   $ npm install --global @playwright/mcp@0.0.86
#   $ sudo apt install chromium bubblewrap
# Review how your version of the tools differs from capgate.lock:
#   $ capgate pin
# Serve it to an MCP client on stdio, and answer its requests in another terminal:
#   $ capgate mcp --profile reader
#   $ capgate approvals watch

version: 1

servers:
  browser:
    # With --isolated it has none of your logins. Chromium's own sandbox cannot start inside Capgate's.
    command: [playwright-mcp, --headless, --isolated, --no-sandbox, --executable-path, /usr/bin/chromium,
              --output-dir, /tmp/browser]
    sandbox:
      read: [/etc/chromium.d, /etc/fonts]
      # No rule sees where a click, a redirect or a script leads. This list does, but not what is sent to these hosts.
      network: &sites [docs.python.org, developer.mozilla.org]

profiles:
  reader:
    tools:
      browser/browser_navigate:
        args:
          url: {host: *sites}      # This also refuses file: and javascript: URLs.
      browser/browser_navigate_back: {}
      browser/browser_snapshot:    # `filename` is not named, so it is refused.
        args: {target: any, depth: any}
      browser/browser_click:       # A click can press any button on those sites.
        args: {element: any, target: any}
      browser/browser_type:
        args:
          element: any
          target: any
          submit: any
          # Capgate learns what the user typed from Pi or from start_turn(prompt=...). Under `capgate mcp` this always asks.
          text: {any_of: [typed], otherwise: ask}
      browser/browser_close: {}

      # Withheld, since each would get around a rule above:
      #   browser_evaluate, browser_run_code_unsafe    run the agent's code
      #   browser_fill_form, browser_press_key         enter text
      #   browser_file_upload, browser_drop            send files
      #   browser_tabs                                 opens a URL
