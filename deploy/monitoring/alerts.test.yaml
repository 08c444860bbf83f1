# promtool test rules alerts.test.yaml
# Each case has a time at which its alert is quiet, and one at which it fires.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: A standby that takes over is no alert, and one that does not is
    interval: 1m
    input_series:
      - {series: 'rackwise_leader{service="scheduler", instance="a"}', values: 1x5 stale}
      - {series: 'rackwise_leader{service="scheduler", instance="b"}', values: 0x6 1x4 0x10}
      - {series: 'rackwise_leader{service="inventory", instance="c"}', values: 1x30}
      - {series: 'rackwise_leader{service="facility", instance="c"}', values: 1x30}
      - {series: 'rackwise_leader{service="attestation", instance="c"}', values: 1x30}
    alert_rule_test:
      - {alertname: RackwiseNoLeader, eval_time: 10m}
      - alertname: RackwiseNoLeader
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, service: scheduler}
            exp_annotations: {summary: "No process leads scheduler."}

  - name: A restart is no alert, and a process that stays away is
    interval: 1m
    input_series:
      - {series: 'up{job="rackwise", instance="a"}', values: 1 0 0 1 0x10}
      - {series: 'up{job="other", instance="b"}', values: 0x14}
    alert_rule_test:
      - {alertname: RackwiseProcessDown, eval_time: 7m}
      - alertname: RackwiseProcessDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: rackwise, instance: a}
            exp_annotations: {summary: "a does not answer."}

  - name: One view goes stale
    interval: 1m
    input_series:
      - {series: 'rackwise_view_stale{view="facility"}', values: 0 1 0 1x5}
      - {series: 'rackwise_view_stale{view="inventory"}', values: 0x8}
    alert_rule_test:
      - {alertname: RackwiseStaleView, eval_time: 1m}
      - alertname: RackwiseStaleView
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, view: facility}
            exp_annotations: {summary: "The scheduler has lost touch with facility, and refuses the grants that depend on it."}

  - name: A disk fills up
    interval: 1m
    input_series:
      - {series: 'rackwise_store_writable{store="scheduler"}', values: 1 0 1 0x5}
    alert_rule_test:
      - {alertname: RackwiseStoreUnwritable, eval_time: 1m}
      - alertname: RackwiseStoreUnwritable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, store: scheduler}
            exp_annotations: {summary: "The store of scheduler takes no changes."}

  - name: One commit fails
    interval: 1m
    input_series:
      - {series: 'rackwise_commit_failures_total{store="facility"}', values: 0x5 1x30}
    alert_rule_test:
      - {alertname: RackwiseCommitsFailed, eval_time: 20m}
      - alertname: RackwiseCommitsFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, store: facility}
            exp_annotations: {summary: "Commits to the store of facility have failed, and were taken back."}

  - name: A method fails for the first time
    interval: 1m
    input_series:
      - {series: 'rackwise_call_errors_total{method="PoolService/ListPools", code="INTERNAL"}', values: _x5 1x30}
      - {series: 'rackwise_call_errors_total{method="PoolService/ListPools", code="NOT_FOUND"}', values: 0+9x35}
    alert_rule_test:
      - {alertname: RackwiseInternalErrors, eval_time: 20m}
      - alertname: RackwiseInternalErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, method: PoolService/ListPools}
            exp_annotations: {summary: "PoolService/ListPools has failed inside the server."}

  - name: A burst is shed, and then load stays too high
    interval: 1m
    input_series:
      - {series: 'rackwise_call_errors_total{reason="OVERLOADED"}', values: 0 900x12 900+600x15}
    alert_rule_test:
      - {alertname: RackwiseOverloaded, eval_time: 10m}
      - alertname: RackwiseOverloaded
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Calls are being shed."}

  - name: Grants are quick, and then slow
    interval: 1m
    input_series:
      - {series: 'rackwise_call_duration_seconds_bucket{method="SchedulerService/Allocate", le="0.5"}', values: 0+100x15 1500x20}
      - {series: 'rackwise_call_duration_seconds_bucket{method="SchedulerService/Allocate", le="1.0"}', values: 0+100x36}
      - {series: 'rackwise_call_duration_seconds_bucket{method="SchedulerService/Allocate", le="+Inf"}', values: 0+100x36}
    alert_rule_test:
      - {alertname: RackwiseSlowGrants, eval_time: 15m}
      - alertname: RackwiseSlowGrants
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "One Allocate in a hundred takes over half a second."}

  - name: A certificate's renewal is eight days late
    interval: 1m
    input_series:
      - {series: 'rackwise_certificate_left_seconds{instance="a", holder="service"}', values: 606000-60x60}
    alert_rule_test:
      - {alertname: RackwiseCertificateExpiring, eval_time: 20m}
      - alertname: RackwiseCertificateExpiring
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, holder: service}
            exp_annotations: {summary: "The certificate of a is not being renewed, and ends within a week."}

  - name: A node reboots, and later dies
    interval: 1m
    input_series:
      - {series: 'rackwise_node_silent{node="n1", simulated="false"}', values: 1 1 1 stale 1x10}
    alert_rule_test:
      - {alertname: RackwiseNodeSilent, eval_time: 7m}
      - alertname: RackwiseNodeSilent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, simulated: "false"}
            exp_annotations: {summary: "Node n1 sends no heartbeats, and takes no new work."}

  - name: One node of five is silent, and then two
    interval: 1m
    input_series:
      - {series: 'rackwise_nodes{state="silent"}', values: 1x5 2x5}
      - {series: 'rackwise_nodes{state="ready"}', values: 4x5 3x5}
    alert_rule_test:
      - {alertname: RackwiseManyNodesSilent, eval_time: 5m}
      - alertname: RackwiseManyNodesSilent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Over a tenth of the nodes are silent."}

  - name: A GPU is quarantined
    interval: 1m
    input_series:
      - {series: 'rackwise_gpu_faulty{node="n1", gpu="GPU-1", health="quarantined", simulated="false"}', values: 1x10}
    alert_rule_test:
      - {alertname: RackwiseGpuFaulty, eval_time: 2m}
      - alertname: RackwiseGpuFaulty
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, gpu: GPU-1, health: quarantined, simulated: "false"}
            exp_annotations: {summary: "GPU-1 in n1 is quarantined."}

  - name: Checks fall behind, and catch up
    interval: 1m
    input_series:
      - {series: rackwise_checks_behind, values: 1x19 0x10}
    alert_rule_test:
      - {alertname: RackwiseChecksBehind, eval_time: 14m}
      - alertname: RackwiseChecksBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "More of the fleet awaits checks than the limit has room for. A check may be slow or hung."}
      - {alertname: RackwiseChecksBehind, eval_time: 25m}

  - name: Repairs reach their limit, and a port goes down
    interval: 1m
    input_series:
      - {series: 'rackwise_repair_nodes{state="out"}', values: 2x20}
      - {series: 'rackwise_repair_nodes{state="spared"}', values: 0x9 18x10}
      - {series: 'rackwise_node_faulty{node="n1", kind="rdma"}', values: 1x20}
    alert_rule_test:
      - {alertname: RackwiseRepairLimit, eval_time: 9m}
      - alertname: RackwiseRepairLimit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Checks and repairs have taken out as much of the fleet as they may, and have stopped."}
      - {alertname: RackwiseNodeFaulty, eval_time: 2m}
      - alertname: RackwiseNodeFaulty
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, kind: rdma}
            exp_annotations: {summary: "n1 has a fault of kind rdma."}

  - name: A job waits all day
    interval: 1m
    input_series:
      - {series: 'rackwise_queue_oldest_seconds{pool="default"}', values: 21000+60x30}
    alert_rule_test:
      - {alertname: RackwiseQueueStuck, eval_time: 10m}
      - alertname: RackwiseQueueStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, pool: default}
            exp_annotations: {summary: "A job has waited in pool default for over six hours."}

  - name: A rack sheds its load in time, and later does not
    interval: 1m
    input_series:
      - {series: 'rackwise_power_over_budget_watts{domain="rack:r1", simulated="false"}', values: 0 900 0 200x5}
    alert_rule_test:
      - {alertname: RackwiseOverBudget, eval_time: 1m}
      - alertname: RackwiseOverBudget
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, domain: "rack:r1", simulated: "false"}
            exp_annotations: {summary: "rack:r1 is 200 W over its limit."}

  - name: A feed is down for a while
    interval: 1m
    input_series:
      - {series: 'rackwise_feed_down{domain="pdu:p1"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: RackwiseFeedDown, eval_time: 3m}
      - alertname: RackwiseFeedDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, domain: "pdu:p1"}
            exp_annotations: {summary: "pdu:p1 is marked down."}

  - name: A PDU's meter falls silent
    interval: 1m
    input_series:
      - {series: 'rackwise_meters{kind="pdu", state="silent"}', values: 0x12 1x15}
      - {series: 'rackwise_meters{kind="pdu", state="live"}', values: 4x12 3x15}
    alert_rule_test:
      - {alertname: RackwiseMetersSilent, eval_time: 12m}
      - alertname: RackwiseMetersSilent
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, kind: pdu}
            exp_annotations: {summary: "Meters of kind pdu are silent, and their last readings still count."}

  - name: Two GPUs fail their proofs
    interval: 1m
    input_series:
      - {series: 'rackwise_verdicts{verdict="failed", simulated="false"}', values: _x5 2x5}
      - {series: 'rackwise_verdicts{verdict="passed", simulated="false"}', values: 8x4 6x5}
    alert_rule_test:
      - {alertname: RackwiseAttestationFailed, eval_time: 4m}
      - alertname: RackwiseAttestationFailed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, simulated: "false"}
            exp_annotations: {summary: "GPUs that have failed attestation: 2."}

  - name: Verdicts run out
    interval: 1m
    input_series:
      - {series: 'rackwise_verdicts{verdict="expired", simulated="false"}', values: 8x20}
    alert_rule_test:
      - {alertname: RackwiseVerdictsExpired, eval_time: 10m}
      - alertname: RackwiseVerdictsExpired
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, simulated: "false"}
            exp_annotations: {summary: "GPUs whose verdict is not being renewed: 8."}

  - name: Attestation starts again without the ledger's keys
    interval: 1m
    input_series:
      - {series: 'rackwise_ledger_open', values: 1 1 0 0}
    alert_rule_test:
      - {alertname: RackwiseLedgerShut, eval_time: 1m}
      - alertname: RackwiseLedgerShut
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The ledger cannot be opened, and takes no entries."}

  - name: The ledger is a minute behind a busy store, and then stops
    interval: 1m
    input_series:
      - {series: 'rackwise_store_revision{store="scheduler"}', values: 1000+1000x45}
      - {series: 'rackwise_ledger_revision{store="scheduler"}', values: 0+1000x20 20000x24}
    alert_rule_test:
      - {alertname: RackwiseLedgerBehind, eval_time: 20m}
      - alertname: RackwiseLedgerBehind
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, store: scheduler}
            exp_annotations: {summary: "The ledger lacks events that scheduler committed over five minutes ago."}
