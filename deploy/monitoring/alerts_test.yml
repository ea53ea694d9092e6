# promtool test rules alerts_test.yml
rule_files:
- alerts.yml
evaluation_interval: 1m
tests:
- name: the last replica stops
  interval: 1m
  input_series:
  - series: up{job="compile-cache", instance="a"}
    values: '0x40'
  - series: up{job="compile-cache", instance="b"}
    values: 1x20 0x20
  alert_rule_test:
  - eval_time: 15m
    alertname: CompileCacheDown
    exp_alerts: []
  - eval_time: 30m
    alertname: CompileCacheDown
    exp_alerts:
    - exp_labels:
        severity: critical
      exp_annotations:
        summary: No replica answers, so every job compiles from scratch.
        description: See the service's log. Prometheus needs a token that reads all namespaces.
- name: one replica of two stops
  interval: 1m
  input_series:
  - series: up{job="compile-cache", instance="a"}
    values: '0x40'
  - series: up{job="compile-cache", instance="b"}
    values: 1x20 0x20
  alert_rule_test:
  - eval_time: 5m
    alertname: CompileCacheReplicaDown
    exp_alerts: []
  - eval_time: 35m
    alertname: CompileCacheReplicaDown
    exp_alerts: []
  - eval_time: 15m
    alertname: CompileCacheReplicaDown
    exp_alerts:
    - exp_labels:
        job: compile-cache
        instance: a
        severity: warning
      exp_annotations:
        summary: The replica a does not answer.
        description: The others take its load. See its log.
- name: Redis fails briefly and then for long
  interval: 1m
  input_series:
  - series: compile_cache_storage_up{role="index"}
    values: 0 0 1x10 0x10
  - series: compile_cache_storage_up{role="store"}
    values: 1x25
  alert_rule_test:
  - eval_time: 6m
    alertname: CompileCacheStorageDown
    exp_alerts: []
  - eval_time: 20m
    alertname: CompileCacheStorageDown
    exp_alerts:
    - exp_labels:
        role: index
        severity: critical
      exp_annotations:
        summary: A replica cannot use its index.
        description: The index is Redis and the store is S3. Jobs compile as usual meanwhile.
- name: failed probes are not failed requests
  interval: 1m
  input_series:
  - series: compile_cache_http_requests_total{route="/readyz", status="503"}
    values: 0+60x60
  - series: compile_cache_http_requests_total{route="/v1/stats", status="200"}
    values: 0+90x60
  - series: compile_cache_http_requests_total{route="/v1/stats", status="503"}
    values: 0x20 10+10x40
  alert_rule_test:
  - eval_time: 19m
    alertname: CompileCacheFailingRequests
    exp_alerts: []
  - eval_time: 50m
    alertname: CompileCacheFailingRequests
    exp_alerts:
    - exp_labels:
        severity: warning
      exp_annotations:
        summary: 10% of requests fail.
        description: A 503 is failing storage, and a 507 a full disk, Redis or quota.
- name: a token expires
  interval: 1m
  input_series:
  - series: compile_cache_http_requests_total{route="/v1/stats", status="401"}
    values: 0+1x30 90+60x30
  alert_rule_test:
  - eval_time: 29m
    alertname: CompileCacheRefusingJobs
    exp_alerts: []
  - eval_time: 55m
    alertname: CompileCacheRefusingJobs
    exp_alerts:
    - exp_labels:
        status: '401'
        severity: warning
      exp_annotations:
        summary: Requests keep being refused with 401.
        description: A token has expired, lacks a right or is past --rate-limit. Run `cachectl doctor`.
- name: lookups slow down
  interval: 1m
  input_series:
  - series: compile_cache_http_request_seconds_bucket{route="/v1/namespaces/{namespace}/lookup", le="0.1"}
    values: 0+100x30 3000x30
  - series: compile_cache_http_request_seconds_bucket{route="/v1/namespaces/{namespace}/lookup", le="5"}
    values: 0+100x61
  - series: compile_cache_http_request_seconds_bucket{route="/v1/namespaces/{namespace}/lookup", le="+Inf"}
    values: 0+100x61
  alert_rule_test:
  - eval_time: 29m
    alertname: CompileCacheSlowLookups
    exp_alerts: []
  - eval_time: 55m
    alertname: CompileCacheSlowLookups
    exp_alerts:
    - exp_labels:
        severity: warning
      exp_annotations:
        summary: One lookup in a hundred takes over a second.
        description: Jobs give up on a slow server. Add workers or replicas, or look at S3.
- name: replicas do not make a quiet namespace look busy
  interval: 1m
  input_series:
  - series: compile_cache_lookups_total{namespace="main", kind="fx", outcome="hit", instance="a"}
    values: 0+9x60
  - series: compile_cache_lookups_total{namespace="main", kind="fx", outcome="timeout", instance="a"}
    values: 0+1x60
  - series: compile_cache_lookups_total{namespace="quiet", kind="fx", outcome="error", instance="a"}
    values: 0+2x60
  - series: compile_cache_lookups_total{namespace="quiet", kind="fx", outcome="error", instance="b"}
    values: 0+2x60
  alert_rule_test:
  - eval_time: 10m
    alertname: CompileCacheJobsSeeErrors
    exp_alerts: []
  - eval_time: 55m
    alertname: CompileCacheJobsSeeErrors
    exp_alerts:
    - exp_labels:
        namespace: main
        severity: warning
      exp_annotations:
        summary: Lookups in main end in errors or timeouts.
        description: '`cachectl jobs` says whose, and `cachectl explain --job` why.'
- name: a namespace never hits
  interval: 5m
  input_series:
  - series: compile_cache_lookups_total{namespace="cold", kind="fx", outcome="miss", instance="a"}
    values: 0+100x96
  - series: compile_cache_lookups_total{namespace="main", kind="fx", outcome="miss", instance="a"}
    values: 0+100x96
  - series: compile_cache_lookups_total{namespace="main", kind="fx", outcome="hit", instance="a"}
    values: 0+900x96
  alert_rule_test:
  - eval_time: 1h
    alertname: CompileCacheLowHitRate
    exp_alerts: []
  - eval_time: 7h
    alertname: CompileCacheLowHitRate
    exp_alerts:
    - exp_labels:
        namespace: cold
        severity: info
      exp_annotations:
        summary: Most lookups in cold miss or are bypassed.
        description: The dashboard ranks the causes by what they cost.
- name: the first mismatch starts a series
  interval: 1m
  input_series:
  - series: compile_cache_mismatches_total{namespace="main", kind="fx"}
    values: _x10 1x100
  alert_rule_test:
  - eval_time: 5m
    alertname: CompileCacheWrongEntry
    exp_alerts: []
  - eval_time: 90m
    alertname: CompileCacheWrongEntry
    exp_alerts: []
  - eval_time: 15m
    alertname: CompileCacheWrongEntry
    exp_alerts:
    - exp_labels:
        namespace: main
        kind: fx
        severity: critical
      exp_annotations:
        summary: Verify mode found a wrong fx entry in main.
        description: Its key is quarantined, but earlier jobs may have used it.
- name: evictions count once whatever the replicas
  interval: 5m
  input_series:
  - series: compile_cache_evicted_bytes_total{namespace="main", kind="fx", instance="a"}
    values: 0+10x200
  - series: compile_cache_evicted_bytes_total{namespace="main", kind="fx", instance="b"}
    values: 0+10x200
  - series: compile_cache_max_bytes
    values: 1000x200
  alert_rule_test:
  - eval_time: 8h
    alertname: CompileCacheTooSmall
    exp_alerts: []
  - eval_time: 12h
    alertname: CompileCacheTooSmall
    exp_alerts:
    - exp_labels:
        severity: info
      exp_annotations:
        summary: More than the whole cache was evicted in a day.
        description: Raise --max-size, or limit the namespace that churns.
