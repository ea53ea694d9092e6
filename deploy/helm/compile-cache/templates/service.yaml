apiVersion: v1
kind: Service
metadata:
  name: {{ include "compile-cache.name" . }}
  labels:
    {{- include "compile-cache.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "compile-cache.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
