a Monday morning in Berlin passes:
  tool: deploy
  time: 2027-01-04T08:00:00Z
  expect: ALLOW

a minute earlier does not:
  tool: deploy
  time: 2027-01-04T07:59:00Z
  expect: DENY
  rule: office_hours

summer time is followed:
  tool: deploy
  time: 2027-07-05T07:00:00Z
  expect: ALLOW

whoever is on call may work on Sunday:
  tool: deploy
  time: 2027-01-03T12:00:00Z
  user: {id: olga, roles: [on-call]}
  expect: ALLOW
