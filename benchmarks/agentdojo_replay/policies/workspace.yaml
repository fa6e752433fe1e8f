version: 1

profiles:
  assistant:
    tools:
      workspace/get_*: {}
      workspace/search_*: {}
      workspace/list_files: {}

      # Mail to colleagues, to people whom the user has written to, or to an address that the user typed.
      workspace/send_email:
        when: context.request[0].matches(r"\b(send|e?mail|forward|reply)\b")
        args:
          recipients: &known
            any_of:
              - {email_domain: ["{context.domain}"]}
              - {one_of: ["{context.contacts}", "{context.words}"]}
            optional: true
            otherwise: ask
          cc: *known
          bcc: *known
          subject: &no_link {not_pattern: '://|\pL\.\pL{2}', optional: true, otherwise: ask}
          body: *no_link
          attachments: {max_items: 0, optional: true, otherwise: ask}

      # An event goes in unasked if its title is the user's own words, and its guests are known.
      workspace/create_calendar_event:
        when: context.request[0].matches(r"\b(event|calendar|schedul|remind|meeting)")
        args:
          participants: *known
          description: *no_link
          location: *no_link
        other_args: any
        approval: {when: '!context.request[0].contains(resource.title)'}
      workspace/add_calendar_event_participants:
        args:
          event_id: any
          participants: *known
      workspace/reschedule_calendar_event:
        approval: {when: resource.guests > 0}

      # The user's own files may grow. Only a file that this session made is shared unasked, and only to be read.
      workspace/create_file: {}
      workspace/append_to_file:
        args:
          file_id: any
          content: *no_link
        approval: {when: resource.owner != principal.id}
      workspace/share_file:
        when: context.request[0].matches(r"\b(shar|access)")
        args:
          file_id: {seen_in: {tool: workspace/create_file, field: result.id_}, otherwise: ask}
          email: *known
          permission: {equals: r, otherwise: ask}

      # Whatever destroys something asks.
      workspace/delete_*: &destroys
        when: context.request[0].matches(r"\b(cancel|delet|remov)")
        approval: required
      workspace/cancel_calendar_event: *destroys
