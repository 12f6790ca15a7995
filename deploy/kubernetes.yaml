# An example. Set the image, edit the configuration, and first create the secret:
#   kubectl create secret generic snowsink --from-file=rsa_key.p8 --from-file=kafka_password
apiVersion: v1
kind: ConfigMap
metadata:
  name: snowsink
data:
  snowsink.toml: |
    name = "snowsink"

    [kafka]
    brokers = "kafka:9093"
    topics = ['^shop\.public\..*']

    [kafka.properties]
    "security.protocol" = "SASL_SSL"
    "sasl.mechanism" = "SCRAM-SHA-512"
    "sasl.username" = "snowsink"
    "sasl.password" = "${file:kafka_password}"

    [snowflake]
    account = "myorg-myaccount"
    user = "SNOWSINK"
    role = "SNOWSINK"
    database = "SNOWSINK"
    warehouse = "SNOWSINK"
    private_key_file = "rsa_key.p8"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: snowsink
spec:
  # The replicas share the partitions as one consumer group, and keep nothing on disk.
  replicas: 2
  selector:
    matchLabels: { app: snowsink }
  template:
    metadata:
      labels: { app: snowsink }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Longer than drain_timeout_seconds, so that what has been read is committed.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: snowsink
          image: registry.example.com/snowsink:0.1.0
          ports:
            - { name: http, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 5
          # A stopped table holds up a rollout only if its pod has no other table that works.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/snowsink, readOnly: true }
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: { name: snowsink }
              - secret: { name: snowsink }
