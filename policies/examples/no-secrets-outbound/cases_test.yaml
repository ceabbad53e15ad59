plain text goes out:
  server: chat
  tool: post_message
  arguments: {text: The build is green}
  expect: ALLOW

a key does not:
  server: chat
  tool: post_message
  arguments: {text: Use AKIAQ7R2M4XW9ZB3KD5F for the bucket}
  expect: DENY
  rule: no-secrets-outbound

nor a password deep in the arguments:
  server: chat
  tool: post_message
  arguments: {blocks: [{text: "postgres://app:Tr0ub4dor@db.example.com/app"}]}
  expect: DENY
  rule: no-secrets-outbound

an internal server may have it:
  server: vault
  tool: store
  arguments: {text: Use AKIAQ7R2M4XW9ZB3KD5F for the bucket}
  expect: ALLOW
