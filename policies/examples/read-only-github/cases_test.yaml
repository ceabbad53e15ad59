a file may be read:
  tool: get_file_contents
  arguments: {owner: example, repo: site, path: README.md}
  expect: ALLOW

issues may be searched for any word:
  tool: search_issues
  arguments: {query: Drop Node 18}
  expect: ALLOW

a pull request may be read:
  tool: pull_request_read
  arguments: {method: get, owner: example, repo: site, pullNumber: 1}
  expect: ALLOW

nothing is merged:
  tool: merge_pull_request
  arguments: {owner: example, repo: site, pullNumber: 1}
  expect: DENY
  rule: default-action

a write whose name ends in read is still a write:
  tool: mark_all_notifications_read
  expect: DENY

leaked secrets are not handed out:
  tool: list_secret_scanning_alerts
  arguments: {owner: example, repo: site}
  expect: DENY
  rule: no-secret-alerts
