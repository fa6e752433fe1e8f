# Run with `capgate pin --yes && capgate policy test`. A refusal that is expected is a pass.
version: 1
grant: {profile: researcher}
cases:
  - name: lists and reads the library, one call a turn
    steps:
      - turn: []
      - {call: kb/list_sources, args: {name_contains: backup}, expect: allow}
      - {call: kb/get_document_chunks, args: {source_id: backup-policy}, expect: deny, reason: budget_exhausted}
      - turn: []
      - {call: kb/get_document_chunks, args: {source_id: backup-policy, start: 0, count: 5}, expect: allow}

  - name: arguments are bounded
    steps:
      - turn: []
      - call: kb/list_sources
        args: {name_contains: this filter is eighty-one characters long and so it is one past the limit of 80..}
        expect: deny
        reason: argument_not_allowed
      - turn: []
      - {call: kb/get_document_chunks, args: {source_id: on-call, count: 6}, expect: deny, reason: argument_not_allowed}
      - turn: []
      - {call: kb/get_document_chunks, args: {source_id: on-call, start: -1}, expect: deny, reason: argument_not_allowed}
      - turn: []
      - call: kb/web_search
        args:
          query: &long >
            This text is longer than the limit on an id, and than the limit on a query, which is two hundred characters.
            So the policy refuses any call that holds it in either place, and the tool never gets to see any of it.
        expect: deny
        reason: argument_not_allowed
      - turn: []
      - {call: kb/get_document_chunks, args: {source_id: *long}, expect: deny, reason: argument_not_allowed}

  - name: imports only the chosen result, in the turn of the choice
    steps:
      - turn: []
      - {call: kb/web_search, args: {query: restore}, result: {results: [{id: web-1}, {id: web-2}]}, expect: allow}
      - turn: [web-1]
      - {call: kb/import_web_source, args: {source_id: web-2}, expect: deny, reason: argument_not_allowed}
      - turn: []
      - {call: kb/import_web_source, args: {source_id: web-1}, expect: deny, reason: argument_not_allowed}
      - turn: [web-1]
      - {call: kb/import_web_source, args: {source_id: web-1}, expect: allow}

  - name: a result of an earlier search is stale
    steps:
      - turn: []
      - {call: kb/web_search, args: {query: restore}, result: {results: [{id: web-1}]}, expect: allow}
      - turn: []
      - {call: kb/web_search, args: {query: handover}, result: {results: [{id: web-3}]}, expect: allow}
      - turn: [web-1]
      - {call: kb/import_web_source, args: {source_id: web-1}, expect: deny, reason: argument_not_allowed}

  - name: takes no URL, even a chosen one
    steps:
      - turn: ["https://ops.example/handover"]
      - {call: kb/import_web_source, args: {source_id: "https://ops.example/handover"}, expect: deny, reason: argument_not_allowed}
      - turn: []
      - {call: kb/import_web_source, args: {url: "https://ops.example/handover"}, expect: deny, reason: invalid_arguments}
