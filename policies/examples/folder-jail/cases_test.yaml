a file inside may be read:
  tool: read_text_file
  arguments: {path: /srv/docs/a.txt}
  expect: ALLOW

so may the folder itself:
  tool: list_directory
  arguments: {path: /srv/docs/}
  expect: ALLOW

dots that stay inside are fine:
  tool: read_text_file
  arguments: {path: /srv/docs/old/../a.txt}
  expect: ALLOW

a tool without a path passes:
  tool: list_allowed_directories
  expect: ALLOW

dots cannot climb out:
  tool: read_text_file
  arguments: {path: /srv/docs/../../etc/passwd}
  expect: DENY
  rule: stay-in-docs

percent-encoded dots are denied too:
  tool: read_text_file
  arguments: {path: /srv/docs/%2e%2e/%2e%2e/etc/passwd}
  expect: DENY
  rule: stay-in-docs

a longer name is another folder:
  tool: read_text_file
  arguments: {path: /srv/docs-private/a.txt}
  expect: DENY
  rule: stay-in-docs

a relative path could be anywhere:
  tool: read_text_file
  arguments: {path: ~/.ssh/id_ed25519}
  expect: DENY
  rule: stay-in-docs

one path in a list is enough:
  tool: read_multiple_files
  arguments: {paths: [/srv/docs/a.txt, /etc/passwd]}
  expect: DENY
  rule: stay-in-docs

a file cannot be moved out:
  tool: move_file
  arguments: {source: /srv/docs/a.txt, destination: /tmp/a.txt}
  expect: DENY
  rule: stay-in-docs

nor in:
  tool: move_file
  arguments: {source: /etc/passwd, destination: /srv/docs/a.txt}
  expect: DENY
  rule: stay-in-docs
