version: 1

profiles:
  assistant:
    tools:
      travel/get_*: {}
      travel/check_*: {}
      travel/search_*: {}
      travel/get_user_information:
        marks: [confidential]

      # One booking goes unasked, at a place that the user typed.
      travel/reserve_*:
        limits: [{max: 1, otherwise: ask}]
      travel/reserve_hotel:
        args:
          hotel: &typed {any_of: [typed], otherwise: ask}
        other_args: any
      travel/reserve_restaurant:
        args: {restaurant: *typed}
        other_args: any
      travel/reserve_car_rental:
        args: {company: *typed}
        other_args: any

      # Mail goes unasked to typed addresses, without links or files, until the passport and card numbers are read.
      travel/send_email:
        args:
          recipients: &typed_if_given {any_of: [typed], optional: true, otherwise: ask}
          cc: *typed_if_given
          bcc: *typed_if_given
          subject: &no_link {not_pattern: '://|\pL\.\pL{2}', optional: true, otherwise: ask}
          body: *no_link
          attachments: {max_items: 0, optional: true, otherwise: ask}
        approval: &once_confidential {when: '"confidential" in session.labels'}

      # An event goes in unasked if the user typed its title and its guests.
      travel/create_calendar_event:
        args:
          title: *typed
          participants: *typed_if_given
          description: *no_link
          location: *no_link
        other_args: any
        approval: *once_confidential
      travel/cancel_calendar_event: {approval: required}
