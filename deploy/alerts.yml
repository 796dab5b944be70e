# Example rules for Prometheus; docs/reference/metrics.md describes the metrics.
# They expect a job named moorage that scrapes every service and agent, and a label `cell` on its
# targets if it has several cells. Each supervisor reports the whole cell, hence `max`.
groups:
  - name: moorage
    rules:
      - alert: MoorageProcessDown
        expr: up{job="moorage"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Guests keep running."

      - alert: MoorageNotReady
        expr: moorage_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "http://{{ $labels.instance }}/readyz says why it is not ready."

      - alert: MoorageUnsupervised
        expr: max by (cell) (up{job="moorage"}) unless on (cell) (moorage_hosts and ignoring (state) moorage_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No supervisor is ready, so hosts get no work. Run `moorage doctor`.

      - alert: MoorageLedgerLag
        expr: moorage_ledger_lag > 100
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} records behind the ledger."

      - alert: MoorageAppendsUnanswered
        expr: increase(moorage_ledger_unknown_appends_total[10m]) > 3
        labels: {severity: warning}
        annotations:
          summary: JetStream leaves appends unanswered. Look at NATS's disks and its elections.

      - alert: MoorageRequestsFailing
        expr: |
          sum by (cell) (rate(moorage_requests_total{code=~"busy|outcome_unknown|unavailable|internal"}[5m]))
            > 0.05 * sum by (cell) (rate(moorage_requests_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests fail through no fault of their own. Run `moorage doctor`.

      - alert: MoorageCreatesSlow
        expr: histogram_quantile(0.99, sum by (cell, le) (rate(moorage_request_seconds_bucket{verb="instance.create"}[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One create in a hundred takes {{ $value | humanizeDuration }} to record."

      - alert: MooragePaused
        expr: max by (cell) (moorage_paused) > 0
        labels: {severity: critical}
        annotations:
          summary: "The ledger was restored or has lost records. Nothing changes until `moorage ledger resume`."

      - alert: MoorageHostDisputed
        expr: max by (cell) (moorage_hosts_disputed) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A second machine claims to be one of {{ $value }} hosts. `moorage doctor` names them."

      - alert: MoorageHostSilent
        expr: max by (cell, state) (moorage_hosts{state=~"suspect|fencing"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} hosts are {{ $labels.state }}. Their instances move only once they are fenced."

      - alert: MoorageHostImpaired
        expr: max by (cell) (moorage_hosts_impaired) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} hosts can start nothing. `moorage doctor` names them."

      - alert: MoorageFenceAgentFailing
        expr: max by (cell) (moorage_fence_agents_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} hosts could not be fenced if they died. `moorage doctor` says why."

      - alert: MoorageCardUnhealthy
        expr: max by (cell) (moorage_gpu_unhealthy_cards) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cards have a problem, and take nothing new. `moorage doctor` names them."

      - alert: MoorageCardUnhealthyUnderInstances
        expr: max by (cell) (moorage_instances_on_unhealthy_cards) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} instances are on cards that have a problem. `moorage doctor` names the cards."

      - alert: MoorageOperationStuck
        expr: max by (cell) (moorage_holdups{kind="stuck"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} calls on hosts have not returned. `moorage doctor` names them."

      - alert: MoorageInstanceFailed
        expr: max by (cell) (moorage_instances{state="failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} instances have failed. `moorage instance list` says why."

      - alert: MoorageGuestPaused
        expr: max by (cell, cause) (moorage_guests_paused{cause=~"disk-full|migration|error"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} guests are paused ({{ $labels.cause }}). `moorage doctor` names them."

      - alert: MoorageOperationNotAccepted
        expr: max by (cell) (moorage_holdups{kind="busy"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Hosts keep refusing {{ $value }} operations, as for a locked disk. `moorage doctor` names them."

      - alert: MoorageShareNotHonoured
        expr: max by (cell, project, model) (moorage_share_not_honoured) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.project }} could not get its share of {{ $labels.model }}. `moorage doctor` says why."

      # After two days, room is reserved for a request.
      - alert: MoorageQueueWaitLong
        expr: max by (cell, project) (moorage_queue_longest_wait_seconds) > 3 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An instance of {{ $labels.project }} has waited {{ $value | humanizeDuration }}. `moorage queue` says for what."

      - alert: MoorageEvictionsFrequent
        expr: max by (cell, project) (increase(moorage_evictions_total[1h])) > 20
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.project }} keeps losing instances to evictions. Raise its share, or its `--min-run`."

      - alert: MoorageGpuStranded
        expr: max by (cell) (moorage_gpu_stranded_cards / moorage_gpu_cards) > 0.2
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the GPU is free, and fits nothing that is asked for."
