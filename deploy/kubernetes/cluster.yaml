# Three nodes, on the etcd of etcd.yaml. docs/reference/deployment.md says how to make the Secret and start them.

apiVersion: v1
kind: ConfigMap
metadata: { name: leveret }
data:
  leveret.conf: |
    default_user = admin
    prometheus.tcp.port = 15692
    default_queue_type = quorum
    queue_leader_locator = balanced
    etcd.endpoints = http://leveret-etcd-0.leveret-etcd:2379, http://leveret-etcd-1.leveret-etcd:2379, http://leveret-etcd-2.leveret-etcd:2379
    cluster.secret_file = /run/secrets/leveret/cluster-secret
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
    - { name: cluster, port: 25672 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: leveret }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: leveret } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: leveret }
spec:
  serviceName: leveret-nodes
  replicas: 3
  # After an outage a node may need the others to become ready, so none waits for another's start.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector: { matchLabels: { app: leveret } }
  template:
    metadata: { labels: { app: leveret } }
    spec:
      terminationGracePeriodSeconds: 180
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: { matchLabels: { app: leveret } }
      containers:
        - name: leveret
          image: leveret:0.1.0
          args: [serve, --node-name, $(POD_NAME), --advertise, $(POD_NAME).leveret-nodes]
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            # A folder of its own, as the volume's root belongs to another user.
            - { name: LEVERET_DATA_DIR, value: /var/lib/leveret/data }
            - { name: RABBITMQ_DEFAULT_PASS_FILE, value: /run/secrets/leveret/password }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: http, containerPort: 15672 }
            - { name: metrics, containerPort: 15692 }
            - { name: cluster, containerPort: 25672 }
          # The ports open once the data has been recovered, which this gives half an hour.
          startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 900 }
          livenessProbe: { httpGet: { path: /healthz, port: metrics }, timeoutSeconds: 10, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 2, timeoutSeconds: 5 }
          lifecycle:
            # Lets the Service drop this node, and waits up to two minutes until the other nodes have its queues in
            # sync. At the SIGTERM that follows, the node hands over the queues that it leads.
            preStop:
              exec:
                command:
                  - node
                  - --input-type=module
                  - --eval
                  - |
                    import { readFileSync } from "node:fs";
                    import { setTimeout as sleep } from "node:timers/promises";
                    const password = readFileSync(process.env.RABBITMQ_DEFAULT_PASS_FILE, "utf8").trim();
                    const headers = { authorization: "Basic " + Buffer.from("admin:" + password).toString("base64") };
                    const signal = AbortSignal.timeout(120_000);
                    const isCritical = async (check) => {
                      const reply = await fetch("http://127.0.0.1:15672/api/health/checks/" + check, { headers, signal });
                      if (reply.status === 401) throw new Error("the Secret does not hold the password of admin");
                      return "queues" in (await reply.json());
                    };
                    do await sleep(3000);
                    while ((await isCritical("node-is-quorum-critical")) || (await isCritical("node-is-mirror-sync-critical")));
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
