another tenant is replaced:
  tool: list_invoices
  arguments: {tenant: globex, year: 2026}
  user: {id: sam, claims: {tenant_id: acme}}
  expect: ALLOW
  forwarded-arguments: {tenant: acme, year: 2026}

missing arguments are added:
  tool: export
  user: {id: sam, claims: {tenant_id: acme}}
  expect: ALLOW
  forwarded-arguments: {tenant: acme, limit: 1000}

a limit within the cap is kept:
  tool: export
  arguments: {limit: 20}
  user: {id: sam, claims: {tenant_id: acme}}
  expect: ALLOW
  forwarded-arguments: {tenant: acme, limit: 20}

a limit of 0 is denied:
  tool: export
  arguments: {limit: 0}
  user: {id: sam, claims: {tenant_id: acme}}
  expect: DENY
  rule: positive-limit

a token without the claim is denied:
  tool: list_invoices
  arguments: {tenant: globex}
  user: {id: sam}
  expect: DENY
  rule: own-tenant

the argument in another letter case is denied:
  tool: list_invoices
  arguments: {Tenant: globex}
  user: {id: sam, claims: {tenant_id: acme}}
  expect: DENY
  rule: own-tenant

an operator chooses the tenant:
  tool: list_invoices
  arguments: {tenant: globex}
  user: {id: olga, roles: [operator]}
  expect: ALLOW
  forwarded-arguments: {tenant: globex}

a resource of another tenant is denied:
  method: resources/read
  params: {uri: "billing://globex/invoices"}
  user: {id: sam, claims: {tenant_id: acme}}
  expect: DENY
  rule: no-resources
