# A research assistant that may import a web page only if its user picked that page.
#
# See three imports refused, and the chosen one run:
#   $ python host.py
# Try the policy, with no agent:
#   $ capgate pin --yes
#   $ capgate policy test

version: 1

servers:
  kb:
    python: knowledge.py:guard

profiles:
  researcher:
    # Only the host can start a turn, so the agent cannot refill these.
    budget: {calls_per_turn: 1, model_requests_per_turn: 3}
    tools:
      kb/list_sources:
        args:
          name_contains: {max_length: 80, optional: true}
      kb/get_document_chunks:
        args:
          source_id: {max_length: 80}
          start: {min: 0, optional: true}
          count: {min: 1, max: 5, optional: true}
      kb/web_search:
        args:
          query: {max_length: 200}
      kb/import_web_source:
        # It takes no URL and no path. The id must come from the latest search, and be the user's choice in this turn.
        args:
          source_id:
            - seen_in: {tool: kb/web_search, field: results.id, scope: latest}
            - chosen
