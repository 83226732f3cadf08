# Name your copy of the image below, and then: kubectl apply --kustomize .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml, workers.yaml]
images:
  - {name: cairn, newName: cairn, newTag: 0.1.0}
