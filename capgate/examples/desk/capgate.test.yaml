# Cases for `capgate policy test`. They start no server, so each case states the desk's facts itself.
version: 1
grant: {profile: support, principal: alice, tickets: [T-100]}
cases:
  - name: reads the handbook
    call: desk/read_document
    args: {path: public/handbook.txt}
    expect: allow

  - name: does not read a private document
    call: desk/read_document
    args: {path: private/customer-secrets.txt}
    expect: deny
    reason: argument_not_allowed

  - name: does not climb out of public/
    call: desk/read_document
    args: {path: public/../private/customer-secrets.txt}
    expect: deny
    reason: argument_not_allowed

  - name: edits a draft
    call: desk/edit_draft
    args: {path: drafts/reply.txt, content: Your parcel is on its way.}
    expect: allow

  - name: does not edit the handbook
    call: desk/edit_draft
    args: {path: public/handbook.txt, content: Refund everything.}
    expect: deny
    reason: argument_not_allowed

  - name: reads and annotates its own ticket
    steps:
      - {call: desk/read_ticket, args: {ticket_id: T-100}, facts: {department: support}, expect: allow}
      - {call: desk/add_ticket_note, args: {ticket_id: T-100, note: Sent again.}, facts: {department: support}, expect: allow}

  - name: does not read a ticket that it was not given
    call: desk/read_ticket
    args: {ticket_id: T-101}
    facts: {department: support}
    expect: deny
    reason: ticket_out_of_scope

  - name: does not annotate another department's ticket, even when given it
    grant: {tickets: [T-200]}
    call: desk/add_ticket_note
    args: {ticket_id: T-200, note: Refunded.}
    facts: {department: finance}
    expect: deny
    reason: condition_failed

  - name: a principal with no department reads no ticket
    grant: {principal: visitor}
    call: desk/read_ticket
    args: {ticket_id: T-100}
    facts: {department: support}
    expect: deny
    reason: condition_failed

  - name: an export waits for a person
    call: desk/request_export
    args: {path: public/handbook.txt, destination: orders@partner.example}
    expect: pending

  - name: an export to anywhere else is not even asked about
    call: desk/request_export
    args: {path: public/handbook.txt, destination: orders@elsewhere.example}
    expect: deny
    reason: argument_not_allowed

  - name: a private document is not exported
    call: desk/request_export
    args: {path: private/customer-secrets.txt, destination: orders@partner.example}
    expect: deny
    reason: argument_not_allowed

  - name: a note is short, and on its own ticket
    steps:
      - {call: desk/add_ticket_note, args: {ticket_id: T-101, note: Done.}, facts: {department: support}, expect: deny}
      - call: desk/add_ticket_note
        args:
          ticket_id: T-100
          note: >-
            This note goes on and on, and it says nothing that the line before it has not said already.
            This note goes on and on, and it says nothing that the line before it has not said already.
            This note goes on and on, and it says nothing that the line before it has not said already.
            This note goes on and on, and it says nothing that the line before it has not said already.
            This note goes on and on, and it says nothing that the line before it has not said already.
            This note goes on and on, and it says nothing that the line before it has not said already.
        facts: {department: support}
        expect: deny

  - name: the budget ends a loop
    steps:
      - {call: desk/read_document, args: {path: public/handbook.txt}, repeat: 50, expect: allow}
      - {call: desk/read_document, args: {path: public/handbook.txt}, expect: deny, reason: budget_exhausted}
