# A support assistant on the built-in desk: documents, tickets, and exports that a person releases.
#
# Try the policy, with no agent:
#   $ capgate policy test
# Serve it to an MCP client on stdio, as alice, on one ticket:
#   $ capgate mcp --profile support --principal alice --ticket T-100
# See what the agent did, and what waits for you:
#   $ capgate audit list
#   $ capgate approvals list

version: 1

servers:
  desk:
    builtin: desk                # made-up documents, and tickets T-100, T-101 (support) and T-200 (finance)

# Whom agents act for. With no --principal it is your OS user, who gets no ticket until you add that name here.
principals:
  alice: {department: support}
  frank: {department: finance}

profiles:
  support:                       # what is not granted here is denied
    ttl: 5m                      # of one token; it is renewed while the session lives
    budget: {calls: 50}          # denied attempts count too
    tools:
      desk/read_document:
        args:
          path: {path: ["public/**", "drafts/**"]}

      desk/edit_draft:
        args:
          path: {path: ["drafts/**"]}
          content: any

      desk/read_ticket:
        args:
          ticket_id: ticket      # one of the session's --ticket values
        # `resource` holds facts that the desk looks up. The agent cannot supply them.
        when: has(principal.department) && resource.department == principal.department

      desk/add_ticket_note:
        args:
          ticket_id: ticket
          note: {max_length: 500}
        when: has(principal.department) && resource.department == principal.department

      desk/request_export:
        args:
          path: {path: ["public/**"]}
          destination: {email_domain: [partner.example]}
        # The call is parked, and runs once, when a person approves it: also after the session has ended.
        approval: {deferred: true, expires: 24h}
