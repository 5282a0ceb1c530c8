# Example rules for Prometheus, which is to scrape each admin's /metrics under the job name "neap".
groups:
  - name: neap
    rules:
      - alert: NeapIsDown
        expr: max(neap_healthy) == 0 or absent(neap_healthy)
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No scheduler leads, or the journal cannot be written. Tasks run on, but none starts." }
      - alert: NeapNodesAreLost
        expr: max(neap_nodes{state="lost"}) > 0
        for: 5m
        annotations: { summary: "Some nodes are silent. `neap nodes` says which." }
      - alert: NeapNodesFailToStartTasks
        expr: max(neap_nodes_set_aside) > 0
        for: 15m
        annotations: { summary: "Some nodes are set aside, perhaps with a full disk. `neap node show` says why." }
      - alert: NeapLeadershipFlaps
        expr: max(increase(neap_events_total{kind="leader_elected"}[15m])) > 3
        annotations: { summary: "Schedulers keep taking over from each other. Look at their network, and at the disks of NATS." }
      - alert: NeapEvictionsWasteWork
        expr: >-
          sum(rate(neap_opportunistic_cpu_seconds_total{outcome="lost"}[1h]))
          / sum(rate(neap_opportunistic_cpu_seconds_total[1h])) > 0.1
        for: 1h
        annotations: { summary: "Over a tenth of opportunistic work is lost to evictions. Lower --admit." }
      - alert: NeapTasksWaitAndNoneRuns
        expr: max(neap_tasks{state="pending"}) > 0 and max(neap_tasks{state="running"}) == 0
        for: 30m
        annotations: { summary: "Work waits on an idle cluster. `neap ps` says why." }
      - alert: NeapStoreDiskIsFilling
        expr: neap_store_disk_free_bytes / neap_store_disk_size_bytes < 0.1
        for: 10m
        labels: { severity: page }
        annotations: { summary: "Under a tenth of the store's disk is free at {{ $labels.instance }}. When it is full, no task starts." }
      - alert: NeapStreamIsFilling
        # The events drop their oldest messages by design, so that stream may be full.
        expr: max by (stream) (neap_store_bytes{stream!="events"} / neap_store_limit_bytes) > 0.8
        for: 10m
        annotations: { summary: "The stream of the {{ $labels.stream }} is near its limit. `neap doctor` shows the limits." }
      - alert: NeapCertificateExpires
        expr: min by (kind, name) (neap_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 10m
        annotations: { summary: "The certificate of the {{ $labels.kind }} {{ $labels.name }} expires within 30 days. Renew it with `neap deploy rotate`." }
      - alert: NeapHarmsNeighbours
        expr: max by (node, resource) (neap_node_back_off) > 0
        for: 10m
        annotations: { summary: "A program on {{ $labels.node }} keeps stalling for {{ $labels.resource }}, though tasks give way. `neap node show` names it. Lend less there." }
      - alert: NeapHarmsNeighboursAgainAndAgain
        expr: max(increase(neap_events_total{kind="backed_off"}[1h])) > 10
        annotations: { summary: "Nodes have backed off for stalled programs over 10 times in an hour. `neap events --kind backed_off` says where." }
