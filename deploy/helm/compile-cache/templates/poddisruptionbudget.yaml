apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "compile-cache.name" . }}
  labels:
    {{- include "compile-cache.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "compile-cache.selector" . | nindent 6 }}
