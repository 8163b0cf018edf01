# Prometheus alerts for the file that telemetry.textfile names. Add it to `rule_files`.
groups:
  - name: slmd
    rules:
      - alert: SlmdDown
        # A daemon that was killed leaves an old file, and a stopped service none.
        expr: >
          slmd_up == 0
          or time() - slmd_timestamp_seconds > 300
          or (max_over_time(slmd_up[1d]) unless slmd_up)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} answers nothing."}
      - alert: SlmdDisconnected
        expr: slmd_connected == 0 and slmd_up == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} cannot reach its broker."}
      - alert: SlmdLosingMessages
        expr: increase(slmd_lost_total[10m]) > 0 or increase(slmd_dropped_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} has lost alarms or results."}
      - alert: SlmdInTrouble
        expr: slmd_trouble == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} is in trouble; slmctl top says why."}
      - alert: SlmdBacklogGrowing
        expr: slmd_backlog > 100 and deriv(slmd_backlog[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} gets more than it can answer."}
      - alert: SlmdTaskFailing
        expr: >
          increase({__name__=~"slmd_task_.+_failed_total"}[15m])
          > 0.1 * increase({__name__=~"slmd_task_.+_done_total"}[15m]) + 2
        labels: {severity: warning}
        annotations: {summary: "The task {{ $labels.task }} keeps failing on {{ $labels.node }}."}
      - alert: SlmdRestarting
        expr: resets(slmd_uptime_seconds[30m]) > 2
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} keeps restarting."}
