guardian:
  # Clients connect to http://127.0.0.1:8080/mcp for all servers, or to /mcp/<id> for one.
  servers:
    db-tools:
      url: http://localhost:3001
    file-tools:
      url: http://localhost:3002
      # Or let the gateway run it:
      # command: [npx, -y, "@modelcontextprotocol/server-filesystem", /srv/docs]
      # isolation: user  # it keeps no state between calls, so replace its idle process without an error
    github:
      url: http://localhost:3003

  # Without an issuer, every caller is the user "anonymous", with no roles.
  # auth:
  #   oidc:
  #     issuer: https://login.example.com/realms/corp
  #     audience: guardian

  policy:
    default-action: ALLOW
    paths: [policies]
    # The starter rules apply to every server, including those that you add. They match what a call
    # would execute, so file contents, titles and identifiers pass. They catch an agent's mistakes and
    # do not stop an attacker: for that, set default-action to DENY and write ALLOW rules.
    # exempt-roles takes effect once auth.oidc is set.
    rules:
      - name: block-destructive-sql
        description: SQL that drops, truncates, deletes or updates every row is not allowed
        action: DENY
        match: sql
        keywords: [drop, truncate, delete, update without where]
        exempt-roles: [admin, dba]
      - name: block-destructive-commands
        description: Shell commands that destroy files, history or infrastructure are not allowed
        action: DENY
        match: shell
        keywords:
          - rm -r
          - rm -R
          - rm --recursive
          - rm \*
          - rm */\*
          - find -delete
          - find -exec rm
          - remove-item -rec*
          - "{rd,rmdir,del} /s"
          - shred
          - wipefs
          - mkfs*
          - dd of=/dev/{sd,hd,vd,xvd,nvme,mmc,disk,rdisk,mapper}*
          - git reset --hard
          - git clean -f
          - git clean --force
          - git push -f
          - git push {--force,--delete,--mirror,+*}
          - dropdb
          - "{redis-cli,valkey-cli} {flushall,flushdb}"
          - docker {system,volume} prune
          - docker volume rm
          - kubectl delete
          - "{terraform,tofu,pulumi} {destroy,-destroy}"
          - aws s3 {rm,rb}
          - gh repo delete
        exempt-roles: [admin]
      - name: block-deleting-tools
        description: Tools that delete are not allowed
        action: DENY
        match: tool
        keywords:
          - delete
          - destroy
          - purge
          - wipe
          - unlink file*
          - rm
          - rmdir
          - remove {file,dir,folder,table,database,collection,bucket,volume,repo}*
          - "{drop,truncate} {table,database,db,schema,collection,index}*"
          - "{flushall,flushdb}"
        exempt-roles: [admin]
