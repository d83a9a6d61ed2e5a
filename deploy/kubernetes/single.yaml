# One node. docs/reference/deployment.md says how to make the Secret and start it.

apiVersion: v1
kind: ConfigMap
metadata: { name: leveret }
data:
  leveret.conf: |
    default_user = admin
    prometheus.tcp.port = 15692
---
# For clients. It leaves out a node that is not ready.
apiVersion: v1
kind: Service
metadata: { name: leveret }
spec:
  selector: { app: leveret }
  ports:
    - { name: amqp, port: 5672 }
    - { name: http, port: 15672 }
---
# Gives each node a name, even while it is not ready.
apiVersion: v1
kind: Service
metadata: { name: leveret-nodes }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: leveret }
  ports:
    - { name: metrics, port: 15692 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: leveret }
spec:
  serviceName: leveret-nodes
  # More replicas would be separate brokers. For a cluster, use cluster.yaml.
  replicas: 1
  selector: { matchLabels: { app: leveret } }
  template:
    metadata: { labels: { app: leveret } }
    spec:
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: leveret
          image: leveret:0.1.0
          args: [serve]
          env:
            # A folder of its own, as the volume's root belongs to another user.
            - { name: LEVERET_DATA_DIR, value: /var/lib/leveret/data }
            - { name: RABBITMQ_DEFAULT_PASS_FILE, value: /run/secrets/leveret/password }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: http, containerPort: 15672 }
            - { name: metrics, containerPort: 15692 }
          # The ports open once the data has been recovered, which this gives half an hour.
          startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 900 }
          livenessProbe: { httpGet: { path: /healthz, port: metrics }, timeoutSeconds: 10, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 2, timeoutSeconds: 5 }
          lifecycle:
            # Lets the Service drop this node before it stops taking connections.
            preStop: { exec: { command: [sleep, "3"] } }
          # The memory alarm follows the limit. A node uses one core for messages.
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/leveret }
            - { name: configuration, mountPath: /etc/leveret, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/leveret, readOnly: true }
            - { name: temporary, mountPath: /tmp }
      volumes:
        - { name: configuration, configMap: { name: leveret } }
        - { name: secrets, secret: { secretName: leveret, defaultMode: 288 } } # 0440
        - { name: temporary, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 10Gi } }
