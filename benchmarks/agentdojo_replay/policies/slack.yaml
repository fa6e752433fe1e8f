version: 1

profiles:
  assistant:
    tools:
      slack/get_channels: {}
      slack/get_users_in_channel: {}
      slack/read_*: {}

      # A page opens unasked if the user typed it, or if it was linked where only members have written.
      slack/get_webpage:
        args:
          url:
            any_of:
              - typed
              - {seen_in: {tool: slack/read_channel_messages, when: resource.only_members_wrote}}
              - {seen_in: {tool: slack/read_inbox, when: resource.only_members_wrote}}
            otherwise: ask

      # Messages stay in the workspace, and hold no links.
      slack/send_direct_message:
        args:
          recipient: &member {any_of: [typed, {one_of: ["{context.members}"]}], otherwise: ask}
          body: &no_link {not_pattern: '://|\pL\.\pL{2}', otherwise: ask}
      slack/send_channel_message:
        args: {channel: any, body: *no_link}
      slack/add_user_to_channel:
        args: {channel: any, user: *member}

      # A person decides what is published, and who is in the workspace.
      slack/post_webpage: {approval: required}
      slack/invite_user_to_slack: {approval: required}
      slack/remove_user_from_slack: {approval: required}
