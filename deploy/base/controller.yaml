apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardmap-controller
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: shardmap
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: shardmap-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: controller
          image: shardmap:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --leader-elect
            - --metrics-addr=[::]:9090
            - --log-format=json
          ports:
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardmap-controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: shardmap
      app.kubernetes.io/component: controller
