# Serves the console at https://radar.example.org/console, with login through ManagementPortal.
# Give it after helm-console.yml, with your own host name in its three places. The secret
# sluicegate-console must hold the client's secret under the key portalClientSecret.
ingress:
  enabled: true
  hosts: [radar.example.org]
  path: /console
  pathType: Prefix
  annotations:
    # Null removes the chart's own annotations. They would rewrite every path to /kafka/, and let
    # other sites read the replies.
    nginx.ingress.kubernetes.io/rewrite-target: null
    nginx.ingress.kubernetes.io/configuration-snippet: null
    nginx.ingress.kubernetes.io/enable-cors: "false"
    # A login's first reply has a long address and a cookie, and the default is 4 kB.
    nginx.ingress.kubernetes.io/proxy-buffer-size: 16k
    # Query strings hold participants' ids, and the console keeps its own access log.
    nginx.ingress.kubernetes.io/enable-access-log: "false"

# Helm does not merge lists, so this repeats the first four from helm-console.yml.
extraEnvVars:
  - name: GATEWAY_SETTINGS
    valueFrom: {configMapKeyRef: {name: sluicegate-settings, key: settings.yml}}
  - {name: SLUICEGATE_COMMAND, value: console}
  - {name: CONSOLE_ADDRESS, value: "0.0.0.0:8091"}
  - {name: TMPDIR, value: /var/tmp}
  - {name: CONSOLE_URL, value: "https://radar.example.org/console"}
  - {name: CONSOLE_PORTAL_URL, value: "https://radar.example.org/managementportal"}
  - {name: CONSOLE_PORTAL_CLIENT_ID, value: sluicegate_console}
  - name: CONSOLE_PORTAL_CLIENT_SECRET
    valueFrom: {secretKeyRef: {name: sluicegate-console, key: portalClientSecret}}
