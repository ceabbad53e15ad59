# After reading confidential data, sending anything outside needs approval.
# Put your own servers in the place of these two.
guardian:
  servers:
    crm:
      url: ${CRM_URL:http://127.0.0.1:3001}
      labels: confidential
    mail:
      url: ${MAIL_URL:http://127.0.0.1:3002}
  policy:
    rules:
      - name: review-outbound
        description: You have read confidential data, so sending anything outside needs approval
        action: APPROVE
        servers: mail
        methods: tools/call
        labels: [confidential, secrets]
