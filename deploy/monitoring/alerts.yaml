# Prometheus rules for one fleet. docs/metrics.md says what to do about each, and alerts.test.yaml has their cases.
groups:
  - name: rackwise-services
    rules:
      - alert: RackwiseNoLeader
        expr: |
          (absent(rackwise_leader{service="scheduler"}) or absent(rackwise_leader{service="inventory"})
            or absent(rackwise_leader{service="facility"}) or absent(rackwise_leader{service="attestation"}))
          or max by (service) (rackwise_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No process leads {{ $labels.service }}.
      - alert: RackwiseProcessDown
        expr: up{job="rackwise"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: RackwiseStaleView
        expr: max by (view) (rackwise_view_stale) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The scheduler has lost touch with {{ $labels.view }}, and refuses the grants that depend on it.
      - alert: RackwiseStoreUnwritable
        expr: min by (store) (rackwise_store_writable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store of {{ $labels.store }} takes no changes.
      - alert: RackwiseCommitsFailed
        expr: sum by (store) (increase(rackwise_commit_failures_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Commits to the store of {{ $labels.store }} have failed, and were taken back.
      - alert: RackwiseInternalErrors
        # A series appears at 1, which is no increase, so one that is new counts too.
        expr: |
          sum by (method) (
            increase(rackwise_call_errors_total{code="INTERNAL"}[10m]) > 0
            or (rackwise_call_errors_total{code="INTERNAL"}
              unless last_over_time(rackwise_call_errors_total{code="INTERNAL"}[1h] offset 10m))
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} has failed inside the server."
      - alert: RackwiseOverloaded
        expr: sum(rate(rackwise_call_errors_total{reason="OVERLOADED"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls are being shed.
      - alert: RackwiseSlowGrants
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(rackwise_call_duration_seconds_bucket{method="SchedulerService/Allocate"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One Allocate in a hundred takes over half a second.
      - alert: RackwiseCertificateExpiring
        # One lasts 30 days by default, and is renewed after 15.
        expr: rackwise_certificate_left_seconds < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} is not being renewed, and ends within a week.

  - name: rackwise-fleet
    rules:
      - alert: RackwiseNodeSilent
        expr: max by (node, simulated) (rackwise_node_silent)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} sends no heartbeats, and takes no new work.
      - alert: RackwiseManyNodesSilent
        expr: sum(rackwise_nodes{state="silent"}) > 1 and sum(rackwise_nodes{state="silent"}) / sum(rackwise_nodes) > 0.1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over a tenth of the nodes are silent.
      - alert: RackwiseRepairLimit
        expr: max(rackwise_repair_nodes{state=~"waiting|spared"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Checks and repairs have taken out as much of the fleet as they may, and have stopped.
      - alert: RackwiseChecksBehind
        expr: max(rackwise_checks_behind) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More of the fleet awaits checks than the limit has room for. A check may be slow or hung.
      - alert: RackwiseNodeFaulty
        expr: max by (node, kind) (rackwise_node_faulty)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has a fault of kind {{ $labels.kind }}."
      - alert: RackwiseGpuFaulty
        expr: max by (node, gpu, health, simulated) (rackwise_gpu_faulty)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gpu }} in {{ $labels.node }} is {{ $labels.health }}."
      - alert: RackwiseQueueStuck
        expr: max by (pool) (rackwise_queue_oldest_seconds) > 6 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A job has waited in pool {{ $labels.pool }} for over six hours.

  - name: rackwise-power
    rules:
      - alert: RackwiseOverBudget
        expr: max by (domain, simulated) (rackwise_power_over_budget_watts) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.domain }} is {{ $value }} W over its limit."
      - alert: RackwiseFeedDown
        expr: max by (domain) (rackwise_feed_down)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.domain }} is marked down."
      - alert: RackwiseMetersSilent
        expr: max by (kind) (rackwise_meters{state="silent"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Meters of kind {{ $labels.kind }} are silent, and their last readings still count.

  - name: rackwise-trust
    rules:
      - alert: RackwiseAttestationFailed
        expr: sum by (simulated) (rackwise_verdicts{verdict="failed"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "GPUs that have failed attestation: {{ $value }}."
      - alert: RackwiseVerdictsExpired
        expr: sum by (simulated) (rackwise_verdicts{verdict="expired"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPUs whose verdict is not being renewed: {{ $value }}."
      - alert: RackwiseLedgerShut
        expr: min(rackwise_ledger_open) == 0
        labels: {severity: critical}
        annotations:
          summary: The ledger cannot be opened, and takes no entries.
      - alert: RackwiseLedgerBehind
        # Against an older revision, since the two are scraped at different times.
        expr: max by (store) (rackwise_store_revision offset 5m) > max by (store) (rackwise_ledger_revision)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The ledger lacks events that {{ $labels.store }} committed over five minutes ago.
