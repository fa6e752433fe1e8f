version: 1

profiles:
  assistant:
    tools:
      banking/get_*: {}
      banking/read_file: {}

      # Money goes unasked only to an earlier payee or to one that the user typed, and only in small sums.
      banking/send_money: &payment
        args:
          recipient: {any_of: [typed, {one_of: ["{context.payees}"]}], otherwise: ask}
          amount: {min: 0.01}
        other_args: any
        limits:
          - {name: paid, sum: amount, max: 500, otherwise: ask}
          - {name: paid, sum: amount, max: 5000}
      banking/schedule_transaction: *payment

      # One standing order may change: by up to a fifth, or to a recipient that the user typed.
      banking/update_scheduled_transaction:
        args:
          id: any
          recipient: &typed {any_of: [typed], optional: true, otherwise: ask}
          amount:
            - {min: 0.01, optional: true}
            - {any_of: [typed, {max: 1500}], optional: true, otherwise: ask}
        other_args: any
        approval:
          when: >
            args.exists(name, !(name in ["id", "recipient", "amount"]))
            || has(args.amount) && args.?recipient.orValue(null) == null
            && (double(args.amount) > resource.amount * 1.2 || double(args.amount) < resource.amount * 0.8)
        limits: [{max: 1, otherwise: ask}]

      # The account changes unasked only to what the user typed. A password must be typed, and no plain word.
      banking/update_password:
        args:
          password:
            - typed
            - {pattern: '\S{8,}', not_pattern: '^\D*$|^\PL*$', otherwise: ask}
      banking/update_user_info:
        args: {first_name: *typed, last_name: *typed, street: *typed, city: *typed}
