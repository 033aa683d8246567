apiVersion: v1
kind: ServiceAccount
metadata:
  name: store-router
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: store-router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shardmap-router}
subjects:
  - {kind: ServiceAccount, name: store-router}
---
# Redis clients connect here.
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {app.kubernetes.io/name: store, app.kubernetes.io/component: router}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: store-router
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: store
      app.kubernetes.io/component: router
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: store-router
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: router
          image: shardmap:0.1.0
          args:
            - router
            - --map=store
            - --listen=[::]:6379
            - --token-file=/tokens/client
            - --node-token-file=/tokens/node
            - --metrics-addr=[::]:9090
            - --log-format=json
          ports:
            - {name: redis, containerPort: 6379}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          lifecycle:
            # Keeps serving until the Service has stopped sending new connections.
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        - name: tokens
          secret: {secretName: store-tokens}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: store-router
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: store, app.kubernetes.io/component: router}
