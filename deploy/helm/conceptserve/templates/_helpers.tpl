{{/* Short enough for the suffixes that a StatefulSet adds to its pods' labels. */}}
{{- define "conceptserve.name" -}}
{{- .Release.Name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "conceptserve.selector" -}}
app.kubernetes.io/name: conceptserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* The settings that are not secret: the chart's, and then the user's. */}}
{{- define "conceptserve.settings" -}}
{{- range $name := list "cases" "state_key" "audit_key" -}}
{{- if hasKey $.Values.settings $name -}}
{{- fail (printf "settings.%s is a secret: put it in casesSecret or keysSecret" $name) -}}
{{- end -}}
{{- end -}}
{{- range $name := list "port" "metrics_port" "http_port" -}}
{{- if hasKey $.Values.settings $name -}}
{{- fail (printf "settings.%s would not match the services and probes: only http.port can change" $name) -}}
{{- end -}}
{{- end -}}
{{- $all := dict "log_format" "json" "api_keys_file" "/keys/api-keys" "state_keys_file" "/keys/state-keys" -}}
{{- if .Values.tlsSecret }}{{ $all = merge $all (dict "tls_cert" "/tls/tls.crt" "tls_key" "/tls/tls.key") }}{{ end -}}
{{- if .Values.audit.enabled }}{{ $_ := set $all "audit_log" "/audit/audit.jsonl" }}{{ end -}}
{{- if .Values.http.enabled }}{{ $_ := set $all "http_port" .Values.http.port }}{{ end -}}
{{- if .Values.gpu }}{{ $_ := set $all "device" "cuda" }}{{ end -}}
{{- range $name, $value := mergeOverwrite $all .Values.settings }}
{{- /* Through JSON, since Helm would print a large number with an exponent. */}}
- {name: CONCEPTSERVE_SERVE_{{ upper $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
{{- end -}}
{{- end -}}
