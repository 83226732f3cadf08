# The server and every worker mount this. Its file system must show a new file to all nodes at once.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cairn
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Ti}
---
apiVersion: v1
kind: Service
metadata:
  name: cairn-server
spec:
  selector: {app: cairn-server}
  ports:
    - {name: grpc, port: 7463}
    - {name: metrics, port: 9463}
    - {name: dashboard, port: 8443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cairn-server
spec:
  replicas: 1
  # A workspace has one server at a time. Jobs go on between two.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: cairn-server}
  template:
    metadata:
      labels: {app: cairn-server}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9463"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # No fsGroup: it would open the token to the group, and make outputs writable, at each start.
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
      containers:
        - name: server
          image: cairn
          args:
            - server
            - --listen=0.0.0.0:7463
            - --advertise=cairn-server
            - --health=0.0.0.0:7464
            - --metrics=0.0.0.0:9463
            - --ui=0.0.0.0:8443
          env:
            - {name: CAIRN_HOME, value: /shared/workspace}
          ports:
            - {name: grpc, containerPort: 7463}
            - {name: metrics, containerPort: 9463}
            - {name: dashboard, containerPort: 8443}
          # It answers once it has read its database.
          startupProbe: {grpc: {port: 7464}, periodSeconds: 2, failureThreshold: 300}
          readinessProbe: {grpc: {port: 7464}, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 7464}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: cairn}
