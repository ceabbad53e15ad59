# Each user works in the tenant that their token names, whatever the call asks for.
guardian:
  servers:
    billing:
      url: http://localhost:3008
  policy:
    rules:
      - name: own-tenant
        action: REWRITE
        exempt-roles: [operator]
        rewrite:
          arguments:
            tenant: {claim: tenant_id}
      # A URI has no arguments to rewrite, so it could name any tenant.
      - name: no-resources
        description: Resources are not limited to your tenant; use a tool
        action: DENY
        exempt-roles: [operator]
        resources: ["*"]
      - name: small-exports
        action: REWRITE
        tools: [export]
        rewrite:
          arguments:
            limit: {max: 1000}
      # A cap does not change 0, which some servers read as "no limit".
      - name: positive-limit
        description: The limit must be at least 1
        action: DENY
        tools: [export]
        arguments: {path: limit, below: 1}
