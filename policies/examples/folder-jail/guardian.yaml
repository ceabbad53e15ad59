# Keeps the filesystem server inside one folder.
#
# Policy sees the path and not the disk, so a symbolic link inside the folder
# still leads wherever the server is willing to follow it.
guardian:
  servers:
    files:
      url: http://localhost:3002
  policy:
    rules:
      - name: stay-in-docs
        description: Only whole paths inside /srv/docs may be used
        action: DENY
        servers: [files]
        arguments:
          - path: [path, paths, source, destination]
            outside: /srv/docs
