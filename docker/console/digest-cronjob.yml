# Sends the call list each morning, with the settings and the Kafka login of the console's release.
# Put in your image, host name and time zone. The secret sluicegate-console must hold
# portalClientSecret and notifyUrl, an Apprise URL that gets the counts of every project. To give
# each project its own address, put console.notify in the settings of kubernetes.yml instead.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sluicegate-digest
spec:
  schedule: "0 7 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A second attempt would repeat the messages that the first did send.
      backoffLimit: 0
      activeDeadlineSeconds: 1800
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: digest
              image: registry.example.org/sluicegate:0.3.0
              args: [sluicegate, digest, /etc/radar-gateway/gateway.yml]
              env:
                - name: GATEWAY_SETTINGS
                  valueFrom: {configMapKeyRef: {name: sluicegate-settings, key: settings.yml}}
                - {name: TMPDIR, value: /var/tmp}
                - {name: CONSOLE_URL, value: "https://radar.example.org/console"}
                - {name: CONSOLE_PORTAL_URL, value: "https://radar.example.org/managementportal"}
                - {name: CONSOLE_PORTAL_CLIENT_ID, value: sluicegate_console}
                - name: CONSOLE_PORTAL_CLIENT_SECRET
                  valueFrom: {secretKeyRef: {name: sluicegate-console, key: portalClientSecret}}
                - name: CONSOLE_NOTIFY_URL
                  valueFrom: {secretKeyRef: {name: sluicegate-console, key: notifyUrl}}
                - name: KAFKA_PRODUCER_SASL_JAAS_CONFIG
                  valueFrom: &login {secretKeyRef: {name: sluicegate, key: sasl.jaas.config}}
                - name: KAFKA_ADMIN_SASL_JAAS_CONFIG
                  valueFrom: *login
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /etc/radar-gateway}
                - {name: scratch, mountPath: /var/tmp}
          volumes:
            - {name: config, configMap: {name: sluicegate-console}}
            - {name: scratch, emptyDir: {}}
