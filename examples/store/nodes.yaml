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
# Gives each pod a name that outlives its address. The map, not readiness, decides who serves.
apiVersion: v1
kind: Service
metadata:
  name: store-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: store, app.kubernetes.io/component: node}
  ports:
    - {name: grpc, port: 7070}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
  annotations:
    # Lets the controller set `replicas`, which is therefore absent below.
    shardmap.dev/map: store
spec:
  serviceName: store-nodes
  podManagementPolicy: Parallel
  # A restarted Valkey counts as a new, empty store. A rolling update would restart the next
  # pod before this one has been refilled, so restart them by hand: see docs/operations.md.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: store
      app.kubernetes.io/component: node
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: store-node
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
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
          command: [valkey-server]
          # Valkey refuses writes when it is full, instead of evicting keys or being killed.
          args: [--bind, 127.0.0.1, --save, "", --maxmemory, 384mb, --maxmemory-policy, noeviction]
          startupProbe:
            exec: {command: [valkey-cli, ping]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: 10m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: node
          image: shardmap:0.1.0
          args:
            - node
            - --map=store
            - --name=$(POD)
            - --listen=0.0.0.0:7070
            - --advertise=$(POD).store-nodes.$(NAMESPACE).svc:7070
            - --store=redis://127.0.0.1:6379
            - --token-file=/tokens/node
            - --metrics-addr=0.0.0.0:9090
            - --log-format=json
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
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
# Evictions are refused for the same reason that updates are manual.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: store
spec:
  maxUnavailable: 0
  selector:
    matchLabels: {app.kubernetes.io/name: store, app.kubernetes.io/component: node}
