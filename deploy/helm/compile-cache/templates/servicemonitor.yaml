{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "compile-cache.name" . }}
  labels:
    {{- include "compile-cache.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alerts look for job="compile-cache".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "compile-cache.selector" . | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      scheme: {{ include "compile-cache.scheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      # The label `namespace` is the cache's, and must not give way to that of Kubernetes.
      honorLabels: true
      authorization:
        credentials:
          name: {{ .Values.existingSecret | quote }}
          key: metrics-token
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
{{- end }}
