# For a scrape job named compile-cache. Series about lookups and entries are the whole cache's and
# the same on every replica, so they take `max` over replicas before any `sum`.
groups:
  - name: compile-cache
    rules:
      - alert: CompileCacheDown
        expr: absent(up{job="compile-cache"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so every job compiles from scratch.
          description: See the service's log. Prometheus needs a token that reads all namespaces.

      - alert: CompileCacheReplicaDown
        expr: up{job="compile-cache"} == 0 and on (job) up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} does not answer.
          description: The others take its load. See its log.

      - alert: CompileCacheStorageDown
        expr: min by (role) (compile_cache_storage_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot use its {{ $labels.role }}.
          description: The index is Redis and the store is S3. Jobs compile as usual meanwhile.

      - alert: CompileCacheFailingRequests
        expr: |
          sum(rate(compile_cache_http_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
            / sum(rate(compile_cache_http_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."
          description: A 503 is failing storage, and a 507 a full disk, Redis or quota.

      - alert: CompileCacheRefusingJobs
        expr: sum by (status) (rate(compile_cache_http_requests_total{status=~"401|403|429"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests keep being refused with {{ $labels.status }}.
          description: A token has expired, lacks a right or is past --rate-limit. Run `cachectl doctor`.

      - alert: CompileCacheSlowLookups
        expr: |
          histogram_quantile(0.99, sum by (le) (
            rate(compile_cache_http_request_seconds_bucket{route="/v1/namespaces/{namespace}/lookup"}[10m])
          )) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One lookup in a hundred takes over a second.
          description: Jobs give up on a slow server. Add workers or replicas, or look at S3.

      - alert: CompileCacheJobsSeeErrors
        expr: |
          sum by (namespace) (max by (namespace, kind, outcome) (
            increase(compile_cache_lookups_total{outcome=~"error|timeout"}[30m])))
          / (sum by (namespace) (max by (namespace, kind, outcome) (
            increase(compile_cache_lookups_total[30m]))) > 100) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Lookups in {{ $labels.namespace }} end in errors or timeouts.
          description: "`cachectl jobs` says whose, and `cachectl explain --job` why."

      - alert: CompileCacheLowHitRate
        expr: |
          1 - sum by (namespace) (max by (namespace, kind, outcome) (
            increase(compile_cache_lookups_total{outcome=~"miss|bypass"}[6h])))
          / (sum by (namespace) (max by (namespace, kind, outcome) (
            increase(compile_cache_lookups_total[6h]))) > 1000) < 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Most lookups in {{ $labels.namespace }} miss or are bypassed.
          description: The dashboard ranks the causes by what they cost.

      # Not increase(), which overlooks the first mismatch of a new series.
      - alert: CompileCacheWrongEntry
        expr: |
          max by (namespace, kind) (compile_cache_mismatches_total) > (
            max by (namespace, kind) (last_over_time(compile_cache_mismatches_total[1d] offset 1h))
            or 0 * max by (namespace, kind) (compile_cache_mismatches_total))
        labels: {severity: critical}
        annotations:
          summary: Verify mode found a wrong {{ $labels.kind }} entry in {{ $labels.namespace }}.
          description: Its key is quarantined, but earlier jobs may have used it.

      - alert: CompileCacheTooSmall
        expr: |
          sum(max by (namespace, kind) (increase(compile_cache_evicted_bytes_total[1d])))
            > max(compile_cache_max_bytes)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: More than the whole cache was evicted in a day.
          description: Raise --max-size, or limit the namespace that churns.
