name: Policy

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    env:
      # A repository variable: where to download the mcp-guardian that you run, built for Linux.
      MCP_GUARDIAN_URL: ${{ vars.MCP_GUARDIAN_URL }}
    steps:
      - uses: actions/checkout@v7
      - uses: open-policy-agent/setup-opa@v2
      - name: Test the Rego with stock OPA
        run: |
          opa check --strict policies
          opa test policies
      - name: Install mcp-guardian
        run: |
          mkdir -p "$RUNNER_TEMP/bin"
          curl --fail --location --output "$RUNNER_TEMP/bin/mcp-guardian" "${MCP_GUARDIAN_URL:?Set this repository variable}"
          chmod +x "$RUNNER_TEMP/bin/mcp-guardian"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      - name: Test the whole policy as the gateway runs it
        run: |
          mcp-guardian policy test --config guardian.yaml --threshold 90
          mcp-guardian policy compile --config guardian.yaml --out build
          opa build --bundle build --revision "$GITHUB_SHA"
