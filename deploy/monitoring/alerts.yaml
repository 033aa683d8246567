# Prometheus alert rules. For the Prometheus Operator, this is the `spec` of a PrometheusRule.
# docs/do/operations.md says what to do about each.
groups:
  - name: shardmap-controller
    rules:
      - alert: ShardMapNoLeader
        expr: absent(shardmap_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No shardmap controller leads. Traffic goes on, but no map can change or recover.
      - alert: ShardMapReconcilesFailing
        expr: sum(rate(shardmap_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The shardmap controller keeps failing to reconcile. Its log names the map.
      - alert: ShardMapStalled
        expr: max by (namespace, name) (shardmap_map_condition{condition="Stalled"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} needs a person. Run kubectl describe on it."
      - alert: ShardMapDegraded
        expr: max by (namespace, name) (shardmap_map_condition{condition="Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has a node in trouble, or is running out of shards."
      - alert: ShardMapCoverageEnding
        expr: max by (namespace, name) (shardmap_map_coverage_ending) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} will soon have no shard for new keys, or has none."
      - alert: ShardMapMigrationSlow
        expr: max by (namespace, name) (shardmap_map_condition{condition="Reconciling"}) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} has been migrating for two hours."
  - name: shardmap-traffic
    rules:
      - alert: ShardMapRouterErrors
        expr: sum by (namespace) (rate(shardmap_router_errors_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Routers in {{ $labels.namespace }} are failing requests. A node is probably down."
      - alert: ShardMapLeasesLapsing
        expr: sum by (namespace) (rate(shardmap_node_lapsed_leases_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Filter leases keep lapsing in {{ $labels.namespace }}. Each lapse delays writes."
      - alert: ShardMapFalsePositivesHigh
        expr: |
          sum by (namespace) (rate(shardmap_router_false_positives_total[10m]))
            / sum by (namespace) (rate(shardmap_router_filter_checks_total[10m])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Filters in {{ $labels.namespace }} say maybe wrongly {{ $value | humanizePercentage }} of the time."
