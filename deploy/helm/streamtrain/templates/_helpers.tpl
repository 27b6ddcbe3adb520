{{/* Most of these take a list: the root, and a component such as "trainer". */}}

{{- define "streamtrain.name" -}}
{{- $root := first . -}}
{{- if $root.Values.kustomize }}{{ last . }}{{ else }}{{ $root.Release.Name }}-{{ last . }}{{ end -}}
{{- end }}

{{/* All of one release's pods. Kustomize's selectors were released without an instance, and cannot change. */}}
{{- define "streamtrain.releaseLabels" -}}
app.kubernetes.io/name: streamtrain
{{- if not .Values.kustomize }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
{{- end }}

{{- define "streamtrain.labels" -}}
{{ include "streamtrain.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "streamtrain.image" -}}
{{- $root := first . -}}
{{- $image := get $root.Values.images (last .) -}}
{{ printf "%s:%v" $image.repository ($image.tag | default $root.Chart.AppVersion) | quote }}
{{- end }}

{{- define "streamtrain.podMetadata" -}}
{{- $root := first . -}}
labels:
  {{- include "streamtrain.labels" . | nindent 2 }}
{{- if not $root.Values.kustomize }}
annotations:
  # So that a changed config restarts the pods.
  checksum/config: {{ $root.Values.config | sha256sum | quote }}
{{- end }}
{{- end }}

{{/* The restricted Pod Security profile, and where the pod may run. */}}
{{- define "streamtrain.podSettings" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  # Or the kubelet would open every file of a store's volume to its group at each mount.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- with $root.Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with $own.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "streamtrain.containerSettings" -}}
{{- $root := first . -}}
{{- $secret := (get $root.Values (last .)).secret -}}
envFrom:
  - secretRef: { name: {{ $secret | default (printf "%s-%s" $root.Release.Name (last .)) }}, optional: {{ not $secret }} }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* The next three add to a list, and may be empty. */}}
{{- define "streamtrain.furtherEnv" -}}
{{- $root := first . -}}
{{- if $root.Values.store.existingClaim }}
- { name: STREAMTRAIN_STORE, value: /var/store }
{{- end }}
{{- with (get $root.Values (last .)).env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "streamtrain.storeMount" -}}
{{- if (first .).Values.store.existingClaim }}
- { name: store, mountPath: /var/store, readOnly: {{ eq (last .) "server" }} }
{{- end }}
{{- end }}

{{- define "streamtrain.storeVolume" -}}
{{- with .Values.store.existingClaim }}
- { name: store, persistentVolumeClaim: { claimName: {{ . | quote }} } }
{{- end }}
{{- end }}

{{- define "streamtrain.serviceAccount" -}}
{{- $root := first . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "streamtrain.name" (list $root (index . 1)) }}
  {{- with (last .).serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}

{{- define "streamtrain.hasOperator" -}}
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" }}true{{ end -}}
{{- end }}
