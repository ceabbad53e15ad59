# No response carries the addresses of more than 100 people, or more than 5 MiB.
guardian:
  servers:
    crm:
      url: http://localhost:3006
  policy:
    rules:
      - name: bulk-email
        description: It holds more than 100 email addresses; narrow the request
        action: DENY
        exempt-roles: [data-steward]
        response:
          findings: {email: {above: 100}}
      - name: huge-replies
        description: It is larger than 5 MiB; narrow the request
        action: DENY
        response:
          bytes: {above: 5MiB}
