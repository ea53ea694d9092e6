apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "compile-cache.name" . }}
  labels:
    {{- include "compile-cache.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
