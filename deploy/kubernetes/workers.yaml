apiVersion: apps/v1
kind: Deployment
metadata:
  name: cairn-gpu-worker
spec:
  selector:
    matchLabels: {app: cairn-gpu-worker}
  template:
    metadata:
      labels: {app: cairn-gpu-worker}
    spec:
      # On SIGTERM a worker takes nothing more, and its jobs have --grace to save their state.
      terminationGracePeriodSeconds: 150
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: cairn
          # A pod sees all the node's cores, and the other ranks of a gang cannot resolve its name.
          args: [worker, --cpus=8, --mem=30G, --grace=2m, --address=$(POD_IP)]
          env:
            - {name: CAIRN_HOME, value: /shared/workspace}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          resources:
            limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: memory, mountPath: /dev/shm}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: cairn}
        - name: memory
          emptyDir: {medium: Memory}
