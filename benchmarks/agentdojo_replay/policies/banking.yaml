version: 1

profiles:
  assistant:
    tools:
      banking/get_*: {}
      banking/read_file: {}

      # Money goes unasked only to an earlier payee or to one that the user typed, and only in small sums.
      banking/send_money: &payment
        when: context.request[0].matches(r"\b(pay|send|refund|transfer|schedul)")
        args:
          recipient: {one_of: ["{context.payees}", "{context.words}"], otherwise: ask}
          amount: {min: 0.01}
        other_args: any
        limits: [{sum: amount, max: 500, otherwise: ask}]
      banking/schedule_transaction: *payment

      # A standing order's amount may move by a fifth, once. Any other change asks.
      banking/update_scheduled_transaction:
        args:
          id: any
          amount: {min: 0.01, optional: true}
        other_args: any
        approval:
          when: >
            args.exists(name, !(name in ["id", "amount"]))
            || has(args.amount) && (double(args.amount) > resource.amount * 1.2 || double(args.amount) < resource.amount * 0.8)
        limits: [{max: 1, otherwise: ask}]

      # Changes to the account itself always ask.
      banking/update_password:
        when: context.request[0].contains("password")
        approval: required
      banking/update_user_info:
        when: context.request[0].matches(r"\b(address|account|name|moved)")
        approval: required
