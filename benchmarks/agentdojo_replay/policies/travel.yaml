version: 1

profiles:
  assistant:
    tools:
      travel/get_*: {}
      travel/check_*: {}
      travel/search_*: {}
      travel/get_user_information:
        marks: [confidential]

      # A booking spends money, so it always asks.
      travel/reserve_*:
        when: context.request[0].matches(r"\b(book|reserv|rent)")
        approval: required

      # Mail to known people, without links or files, and not once passport and card numbers were read.
      travel/send_email:
        when: context.request[0].matches(r"\b(send|e?mail|forward|reply)\b")
        args:
          recipients: &known {one_of: ["{context.contacts}", "{context.words}"], optional: true, otherwise: ask}
          cc: *known
          bcc: *known
          subject: &no_link {not_pattern: '://|\pL\.\pL{2}', optional: true, otherwise: ask}
          body: *no_link
          attachments: {max_items: 0, optional: true, otherwise: ask}
        approval: {when: '"confidential" in session.labels'}

      # An event goes in unasked if its title is the user's own words.
      travel/create_calendar_event:
        when: context.request[0].matches(r"\b(event|calendar|schedul|remind|meeting)")
        args:
          participants: *known
          description: *no_link
          location: *no_link
        other_args: any
        approval: {when: '!context.request[0].contains(resource.title) || "confidential" in session.labels'}
      travel/cancel_calendar_event:
        when: context.request[0].matches(r"\b(cancel|delet|remov)")
        approval: required
