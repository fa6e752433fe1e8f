# Alert rules for Prometheus: list this file under `rule_files`. They expect scrape jobs whose names begin with `capgate`.
groups:
  - name: capgate
    rules:
      - alert: CapgateServiceDown
        expr: up{job=~"capgate.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Check that it runs."

      - alert: CapgateStoreDown
        expr: capgate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store, and denies every call. Its log has the cause."

      - alert: CapgateAuthzUnreachable
        expr: capgate_authz_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no answer from authz. Run `capgate doctor tools` with its config."

      - alert: CapgateCallsUnavailable
        expr: sum(rate(capgate_tool_calls_total{reason="unavailable"}[5m])) / sum(rate(capgate_tool_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of calls get no decision. Check the load on authz and on its store.

      - alert: CapgateDecisionsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(capgate_decision_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of decisions take more than half a second. Check the store's disk.

      - alert: CapgateCertificateExpiring
        expr: min by (role, name) (capgate_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.role }} {{ $labels.name }} ends within 14 days. Run `capgate certs renew`."

      - alert: CapgateKeyNotRotated
        expr: max(capgate_active_key_age_seconds) > 10 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A signing key is over 10 days old. Check the job that runs `capgate keys rotate`.

      - alert: CapgateRequestWaiting
        expr: max(capgate_oldest_waiting_request_seconds) > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: A request has waited over 4 hours for approval. See `capgate approvals list`.

      - alert: CapgateCredentialsRefused
        expr: sum by (reason) (rate(capgate_refusals_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than one credential a second is refused as {{ $labels.reason }}. See `capgate audit list`."

      - alert: CapgateOutcomesUnknown
        expr: sum(increase(capgate_outcomes_total{outcome="unknown"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An allowed call may or may not have run. Find it with `capgate audit list`, and ask its server.
