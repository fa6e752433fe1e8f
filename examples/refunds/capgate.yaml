# Four services share this file and this machine. In production each has its own file and certificate: see deploy/.
version: 1
env_file: secrets.env

authz: {address: "unix:authz.sock"}

identity:
  issuer: http://127.0.0.1:4000
  audience: [helpdesk, capgate-console]
  principal: email
  attributes: {groups: groups, manager: manager_email}
  roles: {approver: [team-leads], auditor: [security]}

launcher:
  listen: 127.0.0.1:4001
  clients:
    helpdesk: {secret: "${HELPDESK_SECRET}", profiles: [support]}

http:
  listen: 127.0.0.1:4002

console:
  listen: 127.0.0.1:4003
  url: http://127.0.0.1:4003
  client_id: capgate-console
  client_secret: ${CONSOLE_SECRET}

webhook:
  url: http://127.0.0.1:4005/webhook
  secret: ${WEBHOOK_SECRET}

servers:
  crm:
    url: http://127.0.0.1:4004/mcp
    headers:
      Authorization: Bearer ${CRM_SECRET}
      X-User: "{principal}"
      Idempotency-Key: "{decision}"

profiles:
  support:
    when: '"support" in principal.groups'
    tools:
      crm/refund:
        args:
          order: ticket
          amount: {min: 1}
        approval: {when: args.amount > 100, approvers: ["{principal.manager}"], deferred: true}
        limits: [{name: refunds, sum: amount, max: 500, per: principal, window: 1d}]
