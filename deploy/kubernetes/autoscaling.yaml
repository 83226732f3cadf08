# One worker for each GPU that jobs hold or wait for. It needs KEDA, and a Prometheus that scrapes
# the server; give its address, and add this file to kustomization.yaml.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: cairn-gpu-worker
spec:
  scaleTargetRef: {name: cairn-gpu-worker}
  # Jobs without GPUs need a worker too.
  minReplicaCount: 1
  maxReplicaCount: 16
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        query: max(cairn_queued_gpus + cairn_used_gpus)
        threshold: "1"
