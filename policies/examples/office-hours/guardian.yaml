# Refuses tool calls to production outside office hours, except from whoever is on call.
guardian:
  servers:
    production:
      url: http://localhost:3008
  policy:
    paths: [.]
