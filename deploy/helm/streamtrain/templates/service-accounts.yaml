# Bind each to a cloud identity of its own. The server's needs only to read and list the store.
{{ include "streamtrain.serviceAccount" (list . "trainer" .Values.trainer) }}
---
{{ include "streamtrain.serviceAccount" (list . "server" .Values.server) }}
