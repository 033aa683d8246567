# promtool's unit tests of the alert rules: each fires on its fault, and not on a blip.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a handover is quiet and five minutes with no leader are not
    interval: 1m
    input_series:
      - {series: 'shardmap_leader{pod="a"}', values: 1x9 0x30}
      - {series: 'shardmap_leader{pod="b"}', values: 0x10 1x9 0x20}
    alert_rule_test:
      - {alertname: ShardMapNoLeader, eval_time: 16m}
      - alertname: ShardMapNoLeader
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No shardmap controller leads. Traffic goes on, but no map can change or recover.

  - name: one failed reconcile is quiet and steady failures are not
    interval: 1m
    input_series:
      - {series: 'shardmap_reconciles_total{result="error"}', values: 0 1x29 1+1x30}
    alert_rule_test:
      - {alertname: ShardMapReconcilesFailing, eval_time: 20m}
      - alertname: ShardMapReconcilesFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The shardmap controller keeps failing to reconcile. Its log names the map.

  - name: only the stalled map and the slow one are named
    interval: 1m
    input_series:
      - {series: 'shardmap_map_condition{namespace="n",name="stuck",condition="Stalled"}', values: 1x130}
      - {series: 'shardmap_map_condition{namespace="n",name="stuck",condition="Reconciling"}', values: 0x130}
      - {series: 'shardmap_map_condition{namespace="n",name="slow",condition="Stalled"}', values: 0x130}
      - {series: 'shardmap_map_condition{namespace="n",name="slow",condition="Reconciling"}', values: 1x130}
    alert_rule_test:
      - alertname: ShardMapStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", name: stuck}
            exp_annotations: {summary: n/stuck needs a person. Run kubectl describe on it.}
      - {alertname: ShardMapMigrationSlow, eval_time: 1h}
      - alertname: ShardMapMigrationSlow
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", name: slow}
            exp_annotations: {summary: n/slow has been migrating for two hours.}

  - name: a rolling update is quiet and a node that stays away is not
    interval: 1m
    input_series:
      - {series: 'shardmap_map_condition{namespace="n",name="rolling",condition="Degraded"}', values: 0x9 1x10}
      - {series: 'shardmap_map_condition{namespace="n",name="short",condition="Degraded"}', values: 1x20}
    alert_rule_test:
      - alertname: ShardMapDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", name: short}
            exp_annotations: {summary: "n/short has a node in trouble, or is running out of shards."}

  - name: a roll that is a little late is quiet and one that does not come is not
    interval: 1m
    input_series:
      - {series: 'shardmap_map_coverage_ending{namespace="n",name="late"}', values: 0x6 1x3}
      - {series: 'shardmap_map_coverage_ending{namespace="n",name="stuck"}', values: 1x10}
    alert_rule_test:
      - alertname: ShardMapCoverageEnding
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", name: stuck}
            exp_annotations: {summary: "n/stuck will soon have no shard for new keys, or has none."}

  - name: steady trouble in traffic fires and a healthy store does not
    interval: 1m
    input_series:
      - {series: 'shardmap_router_errors_total{namespace="bad"}', values: 0+5x45}
      - {series: 'shardmap_router_errors_total{namespace="good"}', values: 0x42 3x2}
      - {series: 'shardmap_node_lapsed_leases_total{namespace="bad"}', values: 0+1x45}
      - {series: 'shardmap_node_lapsed_leases_total{namespace="good"}', values: 0x42 1x2}
      - {series: 'shardmap_router_filter_checks_total{namespace="bad"}', values: 0+1000x45}
      - {series: 'shardmap_router_filter_checks_total{namespace="good"}', values: 0+1000x45}
      - {series: 'shardmap_router_false_positives_total{namespace="bad"}', values: 0+200x45}
      - {series: 'shardmap_router_false_positives_total{namespace="good"}', values: 0+10x45}
    alert_rule_test:
      - alertname: ShardMapRouterErrors
        eval_time: 44m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: bad}
            exp_annotations: {summary: Routers in bad are failing requests. A node is probably down.}
      - alertname: ShardMapLeasesLapsing
        eval_time: 44m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: bad}
            exp_annotations: {summary: Filter leases keep lapsing in bad. Each lapse delays writes.}
      - alertname: ShardMapFalsePositivesHigh
        eval_time: 44m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: bad}
            exp_annotations: {summary: Filters in bad say maybe wrongly 20% of the time.}
