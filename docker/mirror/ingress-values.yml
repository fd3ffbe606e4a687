# Copies live uploads to a Sluicegate that has server.rehearsal set.
# See docs/guides/move-from-radar-gateway.md.
# Give it after your own values to the release of the OLD gateway, behind ingress-nginx.

ingress:
  annotations:
    # The rehearsing release's Service. nginx needs its full name, with the namespace.
    nginx.ingress.kubernetes.io/mirror-target: http://sluicegate-rehearsal.default.svc.cluster.local:8080$request_uri
    nginx.ingress.kubernetes.io/mirror-request-body: "on"
