# A store-and-forward sidecar. It is a StatefulSet because the spool holds messages: a pod that comes back must find
# its own volume again. Before scaling down, see that the last pod's backlog is empty.
#
#   kubectl create secret generic qbridge --from-literal=rabbit-password=...
#   kubectl apply -f sidecar.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: qbridge
data:
  qbridge.yaml: |
    version: 1
    http: 0.0.0.0:8484   # the kubelet's probes come from outside the pod
    drain_timeout: 25s
    state: {dir: /var/lib/qbridge/state}
    systems:
      local:
        kind: nats
        embedded: {listen: "127.0.0.1:4333", dir: /var/lib/qbridge/spool, max_bytes: 1GiB}
      central:
        kind: rabbitmq
        url: amqp://rabbitmq:5672/
        user: bridge
        password_file: /run/secrets/qbridge/rabbit-password
    queues:
      orders:
        home: central
        foreign_in: [local]
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  clusterIP: None
  selector: {app: shop}
  ports:
    - {name: qbridge, port: 8484}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shop
spec:
  serviceName: shop
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 60   # the application's own time, and then drain_timeout
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # With this restartPolicy (Kubernetes 1.29 and later), it starts before the application and stops after it.
        - name: qbridge
          restartPolicy: Always
          image: qbridge   # built from configs/Dockerfile
          args: [run, -c, /etc/qbridge/qbridge.yaml, --log-format, json]
          ports:
            - {name: qbridge, containerPort: 8484}
          startupProbe:
            httpGet: {path: /readyz, port: qbridge}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: qbridge}   # stays ready while RabbitMQ is down
          livenessProbe:
            httpGet: {path: /healthz, port: qbridge}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/qbridge, readOnly: true}   # no subPath, or changes would not reach it
            - {name: secrets, mountPath: /run/secrets/qbridge, readOnly: true}
            - {name: data, mountPath: /var/lib/qbridge}
      containers:
        - name: shop
          image: shop   # your application
          env:
            - {name: NATS_URL, value: "nats://127.0.0.1:4333"}
      volumes:
        - name: config
          configMap: {name: qbridge}
        - name: secrets
          secret: {secretName: qbridge}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
