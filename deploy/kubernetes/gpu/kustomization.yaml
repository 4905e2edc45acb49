apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - {name: conceptserve, newTag: cuda}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: conceptserve
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: server
                env:
                  - {name: CONCEPTSERVE_SERVE_DEVICE, value: cuda}
                resources:
                  # Decoding stays on the CPU, and takes several cores to feed one GPU.
                  requests: {cpu: "8", memory: 8Gi}
                  limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: 1}
