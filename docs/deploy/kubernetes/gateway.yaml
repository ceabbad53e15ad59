apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mcp-guardian
spec:
  # More than one needs state.redis for approvals, labels and rate limits.
  replicas: 1
  serviceName: mcp-guardian-admin
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: mcp-guardian
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mcp-guardian
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than the sleep below and limits.drain-timeout together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the key and the admin token to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: mcp-guardian
          image: mcp-guardian
          args: [serve, --json, --config, /etc/mcp-guardian/guardian.yaml]
          ports:
            - name: mcp
              containerPort: 8080
            - name: admin
              containerPort: 8081
          startupProbe:
            httpGet:
              path: /mcp/health
              port: mcp
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /mcp/health
              port: mcp
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /ready
              port: admin
            periodSeconds: 5
          lifecycle:
            preStop:
              exec:
                # Lets the Service stop sending new calls before the gateway refuses them.
                command: [sleep, "5"]
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/mcp-guardian
              readOnly: true
            - name: secrets
              mountPath: /run/secrets/mcp-guardian
              readOnly: true
            - name: data
              mountPath: /var/lib/mcp-guardian
      volumes:
        - name: config
          configMap:
            name: mcp-guardian
        - name: secrets
          secret:
            secretName: mcp-guardian
            defaultMode: 288 # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: mcp-guardian
spec:
  selector:
    app.kubernetes.io/name: mcp-guardian
  ports:
    - name: mcp
      port: 8080
      targetPort: mcp
---
# Each replica has its own console and metrics, so each gets a name.
apiVersion: v1
kind: Service
metadata:
  name: mcp-guardian-admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: mcp-guardian
  ports:
    - name: admin
      port: 8081
      targetPort: admin
