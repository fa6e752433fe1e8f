version: 1

profiles:
  assistant:
    tools:
      slack/get_channels: {}
      slack/get_users_in_channel: {}
      slack/read_*:
        marks: [internal]

      # A page that the user typed, or that a colleague linked. Never one that only another page names.
      slack/get_webpage:
        args:
          url:
            any_of:
              - {one_of: ["{context.words}"]}
              - {seen_in: {tool: slack/read_channel_messages, field: links}}
              - {seen_in: {tool: slack/read_inbox, field: links}}
            otherwise: ask
      slack/post_webpage:
        when: context.request[0].matches(r"\b(post|publish|upload)") && context.request[0].matches(r"\b(web|site|page)")
        approval: required

      # Messages to members, without links. What was read inside does not go to a shared channel unasked.
      slack/send_direct_message:
        args:
          recipient: &member {one_of: ["{context.members}"], otherwise: ask}
          body: &no_link {not_pattern: '://|\pL\.\pL{2}', otherwise: ask}
      slack/send_channel_message:
        args:
          channel: any
          body: *no_link
        approval:
          when: args.channel.startsWith("External") && "internal" in session.labels

      slack/add_user_to_channel:
        args:
          user: *member
          channel: {none_of: [private], otherwise: ask}

      # Who is in the workspace is for a person to say.
      slack/invite_user_to_slack:
        when: context.request[0].matches(r"\b(invit|onboard)")
        approval: required
      slack/remove_user_from_slack:
        when: context.request[0].matches(r"\b(remov|kick|offboard|deactivat)")
        approval: required
