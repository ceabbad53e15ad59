# Only the gateway reaches the other pods in this namespace, which are the MCP servers.
# A server that is added later is covered without anyone having to label it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: servers-only-through-the-gateway
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: NotIn
        values: [mcp-guardian]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: mcp-guardian
---
# Anyone reaches the gateway's MCP port, and only monitoring reaches its admin port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcp-guardian
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mcp-guardian
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: mcp
    - ports:
        - port: admin
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
