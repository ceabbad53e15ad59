guardian:
  listen: 127.0.0.1:0
  admin: {listen: "127.0.0.1:0"}
  data-dir: data
  audit: {replica: replica-1}
  dlp: {action: tokenize}
  labels: {window: 36500d}
  servers:
    crm: {url: "${UPSTREAM_URL}", labels: confidential}
    mail: {url: "${UPSTREAM_URL}"}
  policy:
    rules:
      - {name: no-leak, action: DENY, servers: mail, methods: tools/call, labels: confidential}
