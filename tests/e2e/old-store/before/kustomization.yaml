# The same without volumes, as it was first released.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../after]
patches:
  - target: {kind: ShardMap}
    patch: |
      - {op: remove, path: /spec/replication}
  - target: {kind: StatefulSet}
    patch: |
      - {op: add, path: /spec/updateStrategy, value: {type: OnDelete}}
      - {op: remove, path: /spec/volumeClaimTemplates}
      - {op: remove, path: /spec/template/spec/initContainers/0/volumeMounts}
      - {op: replace, path: /spec/template/spec/initContainers/0/command, value: [valkey-server]}
      - {op: replace, path: /spec/template/spec/initContainers/0/args, value: [--bind, 127.0.0.1, --save, ""]}
