image:
  # Built from deploy/Dockerfile and pushed to a registry of yours.
  repository: compile-cache
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
# Processes in each replica; give each a core.
workers: 2

# A Secret of yours, with the keys admin-token and redis-url. Unless the service account has a
# role, also aws-access-key-id and aws-secret-access-key. The chart makes no secret itself.
existingSecret: compile-cache

s3:
  # Required.
  bucket: ""
  prefix: compile-cache
  region: ""
  # For S3 other than Amazon's.
  endpointUrl: ""

# Any other flag of `cachectl serve`, without its dashes. For example:
#   max-size: 500GB
#   namespace-ttl: [experiments=7d, scratch=1d]
settings: {}

tls:
  # A Secret of type kubernetes.io/tls. Pods read it as they start.
  secretName: ""

# How long a stopping pod goes on serving while it is taken out of the Service.
drainDelaySeconds: 5
# Uploads whose digest is being checked take up to 2 GiB for each worker, and recent large blobs
# 2 GiB more. A pod that outgrows this is evicted.
scratchSize: 10Gi

resources:
  requests:
    cpu: "2"
    memory: 1Gi
  limits:
    memory: 2Gi

service:
  type: ClusterIP
  port: 8471
  annotations: {}

serviceAccount:
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

serviceMonitor:
  # Needs the Prometheus operator, and the key metrics-token in the Secret.
  enabled: false
  interval: 30s
  labels: {}
  # With tls.secretName: the CA and the server's name.
  tlsConfig: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
