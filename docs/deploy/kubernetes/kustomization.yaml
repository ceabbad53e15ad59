apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mcp
resources:
  - gateway.yaml
  - network.yaml
images:
  - name: mcp-guardian
    newName: registry.example.com/mcp-guardian # where you pushed the image
    newTag: dev
configMapGenerator:
  - name: mcp-guardian
    files: [guardian.yaml]
    options:
      # The name stays, so a change reaches the pods as a reload and no stream ends.
      disableNameSuffixHash: true
