apiVersion: v1
kind: ServiceAccount
metadata:
  name: store-node
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: store-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shardmap-node}
subjects:
  - {kind: ServiceAccount, name: store-node}
---
# Gives each pod a name for a certificate. The map, not readiness, decides who serves.
apiVersion: v1
kind: Service
metadata:
  name: store-nodes
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: store, app.kubernetes.io/component: node}
  ports:
    - {name: grpc, port: 7070}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
  labels: &labels
    app.kubernetes.io/name: store
    app.kubernetes.io/component: node
  annotations:
    # Lets the controller set `replicas`, which is therefore absent below.
    shardmap.dev/map: store
spec:
  serviceName: store-nodes
  podManagementPolicy: Parallel
  # Never Delete: `kubectl replace` scales the set to 1 until the controller scales it back.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        # The log grows to twice the data, and is rewritten beside itself.
        resources:
          requests: {storage: 2Gi}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: store-node
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      initContainers:
        # A sidecar starts before the node and stops after it.
        - name: valkey
          restartPolicy: Always
          image: valkey/valkey:9
          # A pod that was deleted by force may still be writing when its successor starts.
          command: [flock, --no-fork, /data/lock, valkey-server]
          args: [
            --bind, 127.0.0.1, --dir, /data, --save, "",
            # Each write is on disk before it is acknowledged, so even a crash keeps the store.
            --appendonly, "yes", --appendfsync, always,
            # Valkey refuses writes when it is full, instead of evicting keys or being killed.
            --maxmemory, 384mb, --maxmemory-policy, noeviction,
          ]
          startupProbe:
            # Fails until the log has been loaded.
            exec: {command: [valkey-cli, -e, ping]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # Over twice maxmemory: a rewrite or a backup forks, and writes then copy the pages.
          resources:
            requests: {cpu: 10m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: node
          image: shardmap:0.1.0
          args:
            - node
            - --map=store
            - --name=$(POD)
            - --listen=[::]:7070
            # A DNS name could give a router the old address after the node is back in sync.
            - --advertise=[$(POD_IP)]:7070
            - --store=redis://127.0.0.1:6379
            - --token-file=/tokens/node
            - --metrics-addr=[::]:9090
            - --log-format=json
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          # Ready means in sync, which holds back the next update or eviction.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext: *restricted
          volumeMounts:
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: store-tokens
            items: [{key: node, path: node}]
---
# With one pod away, every key can still be read and written.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: store
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: store, app.kubernetes.io/component: node}
