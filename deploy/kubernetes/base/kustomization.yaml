apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml, service.yaml, scaling.yaml]
images:
  # Point this at the image that you built and pushed.
  - {name: conceptserve, newTag: latest}
