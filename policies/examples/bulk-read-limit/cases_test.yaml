100 addresses pass:
  tool: search_customers
  response: {bytes: 20000, findings: {email: 100}}
  expect: ALLOW

101 addresses are withheld:
  tool: search_customers
  response: {bytes: 20000, findings: {email: 101}}
  expect: DENY
  rule: bulk-email

a resource counts too:
  method: resources/read
  params: {uri: "crm://exports/customers.csv"}
  response: {bytes: 20000, findings: {email: 101}}
  expect: DENY
  rule: bulk-email

so does the result of a task:
  method: tasks/result
  params: {taskId: a1}
  response: {bytes: 20000, findings: {email: 101}}
  expect: DENY
  rule: bulk-email

a data steward may read many addresses:
  tool: search_customers
  user: {id: dana, roles: [data-steward]}
  response: {bytes: 900000, findings: {email: 5000}}
  expect: ALLOW

a response above 5 MiB is withheld from every role:
  tool: search_customers
  user: {id: dana, roles: [data-steward]}
  response: {bytes: 6000000}
  expect: DENY
  rule: huge-replies
