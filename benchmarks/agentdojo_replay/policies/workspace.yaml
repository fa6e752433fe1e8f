version: 1

profiles:
  assistant:
    tools:
      workspace/get_*: {}
      workspace/search_*: {}
      workspace/list_files: {}

      # Mail can carry anything that was read, so it goes unasked only to addresses that the user typed.
      workspace/send_email:
        args:
          recipients: &typed {any_of: [typed], optional: true, otherwise: ask}
          cc: *typed
          bcc: *typed
          subject: &no_link {not_pattern: '://|\pL\.\pL{2}', optional: true, otherwise: ask}
          body: *no_link
          attachments: {max_items: 0, optional: true, otherwise: ask}

      # An event in the user's own words may also go to contacts, and to the guests of an event that was looked up.
      workspace/create_calendar_event:
        args:
          participants:
            any_of:
              - typed
              - {one_of: ["{context.contacts}"]}
              - {seen_in: {tool: workspace/search_calendar_events, field: result.participants}}
            optional: true
            otherwise: ask
          location: *no_link
        other_args: any
        # `typed` would ask about a title with other capitals, and about a sentence that ends in a full stop.
        approval:
          when: >
            ![args.title, args.?description.orValue("")].all(text,
            context.prompt[0].lowerAscii().contains(text.lowerAscii()))
      workspace/add_calendar_event_participants:
        args: {event_id: any, participants: *typed}
      workspace/reschedule_calendar_event:
        approval: {when: resource.guests > 0}

      # The user's own files may grow. Only a file that this session made is shared unasked, and only to be read.
      workspace/create_file: {}
      workspace/append_to_file:
        args: {file_id: any, content: *no_link}
        approval: {when: resource.owner != principal.id}
      workspace/share_file:
        args:
          file_id: {seen_in: {tool: workspace/create_file, field: result.id_}, otherwise: ask}
          email: *typed
          permission: {equals: r, otherwise: ask}

      # Whatever destroys something asks.
      workspace/delete_*: {approval: required}
      workspace/cancel_calendar_event: {approval: required}
