{{- $scheme := include "compile-cache.scheme" . | upper }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "compile-cache.name" . }}
  labels:
    {{- include "compile-cache.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "compile-cache.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "compile-cache.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "compile-cache.name" . }}
      automountServiceAccountToken: false
      # A Service named compile-cache would otherwise set COMPILE_CACHE_PORT to tcp://...
      enableServiceLinks: false
      # Requests get 20 s to finish, and storage 8 s to close.
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds 35 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "compile-cache.selector" . | nindent 14 }}
      containers:
        - name: service
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            {{- include "compile-cache.variables" . | trim | nindent 12 }}
            - name: COMPILE_CACHE_REDIS_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.existingSecret | quote }}
                  key: redis-url
            {{- range list "aws-access-key-id" "aws-secret-access-key" }}
            - name: {{ . | upper | replace "-" "_" }}
              valueFrom:
                secretKeyRef:
                  name: {{ $.Values.existingSecret | quote }}
                  key: {{ . }}
                  optional: true
            {{- end }}
            {{- with .Values.s3.region }}
            - name: AWS_DEFAULT_REGION
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: api
              containerPort: 8471
          # A new pod shows once that it can use Redis and S3. It may wait an hour for a rebuild.
          startupProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1800
          # Not /readyz: restarting mends neither Redis nor S3.
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /readyz: the stores are shared, so an outage would take out every pod at once.
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /tmp
            - name: secret
              mountPath: /etc/compile-cache/secret
              readOnly: true
            {{- if .Values.tls.secretName }}
            - name: tls
              mountPath: /etc/compile-cache/tls
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: scratch
          emptyDir:
            sizeLimit: {{ .Values.scratchSize }}
        - name: secret
          secret:
            secretName: {{ .Values.existingSecret | quote }}
            defaultMode: 288  # 0440
            items:
              - key: admin-token
                path: admin-token
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
