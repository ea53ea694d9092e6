{{- define "compile-cache.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "compile-cache.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "compile-cache.labels" -}}
{{ include "compile-cache.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "compile-cache.scheme" -}}
{{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
{{- end }}

{{/* The flags of `cachectl serve` as variables. Numbers go through JSON, which writes no 1e+06. */}}
{{- define "compile-cache.variables" -}}
{{- $flags := dict
  "host" "0.0.0.0"
  "port" 8471
  "workers" .Values.workers
  "log-format" "json"
  "drain-delay" (printf "%ds" (int .Values.drainDelaySeconds))
  "admin-token-file" "/etc/compile-cache/secret/admin-token"
  "s3-bucket" (required "set s3.bucket to an existing bucket" .Values.s3.bucket)
  "s3-prefix" .Values.s3.prefix
  "s3-endpoint-url" .Values.s3.endpointUrl
-}}
{{- if .Values.tls.secretName }}
{{- $_ := set $flags "tls-cert" "/etc/compile-cache/tls/tls.crt" }}
{{- $_ := set $flags "tls-key" "/etc/compile-cache/tls/tls.key" }}
{{- end }}
{{- range $flag, $value := .Values.settings }}
{{- if has $flag (list "admin-token" "redis-url" "port" "drain-delay") }}
{{- fail (printf "settings.%s has a place of its own: see existingSecret, service.port and drainDelaySeconds" $flag) }}
{{- end }}
{{- $_ := set $flags $flag $value }}
{{- end }}
{{- range $flag, $value := $flags }}
{{- if kindIs "slice" $value }}
{{- $value = join "," $value }}
{{- else if not (kindIs "string" $value) }}
{{- $value = ternary "" (toJson $value) (kindIs "invalid" $value) }}
{{- end }}
{{- if $value }}
- name: COMPILE_CACHE_{{ $flag | upper | replace "-" "_" }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}
{{- end }}
