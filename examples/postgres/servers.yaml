apiVersion: v1
kind: ServiceAccount
metadata:
  name: notes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: notes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shardmap-node}
subjects:
  - {kind: ServiceAccount, name: notes}
---
# Gives each pod a name. The map, not readiness, decides who serves.
apiVersion: v1
kind: Service
metadata:
  name: notes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: notes}
  ports:
    - {name: http, port: 8080}
---
# Any agent knows every owner. A busy client runs its own, without --name.
apiVersion: v1
kind: Service
metadata:
  name: notes-owners
spec:
  selector: {app.kubernetes.io/name: notes}
  ports:
    - {name: lookups, port: 7090}
---
# The service has no login, so only its own pods and those labelled as clients reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: notes
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: notes}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: notes}
        - podSelector:
            matchLabels: {notes-client: "true"}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notes
  labels: &labels
    app.kubernetes.io/name: notes
  annotations:
    # Lets the controller set `replicas`, which is therefore absent below.
    shardmap.dev/map: notes
spec:
  serviceName: notes
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  volumeClaimTemplates:
    # The database and the agent share it, so the agent notices a wrong or an older volume.
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: notes
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Sidecars start before the service and stop after it.
        - name: postgres
          restartPolicy: Always
          image: postgres:18
          args: [-c, listen_addresses=127.0.0.1]
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: POSTGRES_HOST_AUTH_METHOD, value: trust}
          startupProbe:
            exec: {command: [pg_isready, --host=127.0.0.1]}
            periodSeconds: 2
            failureThreshold: 150
          resources:
            requests: {cpu: 10m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &data
            - {name: data, mountPath: /data}
        - name: agent
          restartPolicy: Always
          image: shardmap:0.1.0
          args:
            - agent
            - --map=notes
            - --name=$(POD)
            - --hooks=http://127.0.0.1:8081
            - --state=/data/agent
            - --advertise=$(POD).notes.$(NAMESPACE).svc:8080
            - --listen=[::]:7090
            - --metrics-addr=[::]:9090
            - --log-format=json
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: lookups, containerPort: 7090}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext: *restricted
          volumeMounts: *data
      containers:
        - name: service
          image: notes:0.1.0
          env:
            - {name: PGHOST, value: 127.0.0.1}
            - {name: PGUSER, value: postgres}
            - {name: AGENT, value: "http://127.0.0.1:7090"}
            - {name: HOOKS, value: "127.0.0.1:8081"}
            - {name: LISTEN, value: ":8080"}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext: *restricted
