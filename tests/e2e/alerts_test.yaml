# For `promtool test rules`: each alert fires for the node named after it, and none for the one that is well.
rule_files: [../../conf/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'slmd_up{node="well"}', values: 0 0 1x28}
      - {series: 'slmd_connected{node="well"}', values: 1x28 0}
      - {series: 'slmd_trouble{node="well"}', values: 0x28 1}
      - {series: 'slmd_timestamp_seconds{node="well"}', values: 0+60x30}
      - {series: 'slmd_lost_total{node="well"}', values: 3x30}
      - {series: 'slmd_backlog{node="well"}', values: 9000-100x30}
      - {series: 'slmd_uptime_seconds{node="well"}', values: 9000 0+60x29}
      - {series: 'slmd_task_triage_failed_total{node="well",task="triage"}', values: 0+1x30}
      - {series: 'slmd_task_triage_done_total{node="well",task="triage"}', values: 0+50x30}
      - {series: 'slmd_up{node="loading"}', values: 0x30}
      - {series: 'slmd_up{node="killed"}', values: 1x30}
      - {series: 'slmd_timestamp_seconds{node="killed"}', values: 0x30}
      - {series: 'slmd_up{node="stopped"}', values: 1x10 stale}
      - {series: 'slmd_up{node="away"}', values: 1x30}
      - {series: 'slmd_connected{node="away"}', values: 1x20 0x9}
      - {series: 'slmd_lost_total{node="losing"}', values: 0x25 1x4}
      - {series: 'slmd_dropped_total{node="dropping"}', values: 0x25 1x4}
      - {series: 'slmd_trouble{node="troubled"}', values: 0x20 1x9}
      - {series: 'slmd_backlog{node="behind"}', values: 0+50x30}
      - {series: 'slmd_task_triage_failed_total{node="failing",task="triage"}', values: 0+1x30}
      - {series: 'slmd_task_triage_done_total{node="failing",task="triage"}', values: 0+1x30}
      - {series: 'slmd_task_other_failed_total{node="failing",task="other"}', values: 0x30}
      - {series: 'slmd_task_other_done_total{node="failing",task="other"}', values: 0x30}
      - {series: 'slmd_uptime_seconds{node="restarting"}', values: 0+60x9 0+60x9 0+60x4 0+60x5}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="SlmdDown",node="loading"}', value: 1}
          - {labels: '{alertname="SlmdDown",node="killed"}', value: 1}
          - {labels: '{alertname="SlmdDown",node="stopped"}', value: 1}
          - {labels: '{alertname="SlmdDisconnected",node="away"}', value: 1}
          - {labels: '{alertname="SlmdLosingMessages",node="losing"}', value: 1}
          - {labels: '{alertname="SlmdLosingMessages",node="dropping"}', value: 1}
          - {labels: '{alertname="SlmdInTrouble",node="troubled"}', value: 1}
          - {labels: '{alertname="SlmdBacklogGrowing",node="behind"}', value: 1}
          - {labels: '{alertname="SlmdTaskFailing",node="failing"}', value: 1}
          - {labels: '{alertname="SlmdRestarting",node="restarting"}', value: 1}
