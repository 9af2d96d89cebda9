groups:
  - name: rerail
    rules:
      - alert: RerailUpstreamSick
        expr: rerail_upstream_sick == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The engine behind {{ $labels.instance }} fails simple questions. Restart it.

      - alert: RerailFailureRateHigh
        expr: |
          sum by (instance, model) (increase(rerail_incidents_total{kind=~"loop|garble|runaway|empty"}[30m]))
            / sum by (instance, model) (increase(rerail_replies_total[30m])) > 0.02
          and sum by (instance, model) (increase(rerail_incidents_total{kind=~"loop|garble|runaway|empty"}[30m])) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 2% of the replies of {{ $labels.model }} on {{ $labels.instance }} fail, healed or not.

      - alert: RerailUpstreamErrors
        expr: sum by (instance, model, reason) (increase(rerail_upstream_errors_total[10m])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.model }} on {{ $labels.instance }} get an error: {{ $labels.reason }}."

      - alert: RerailRetriesRefused
        expr: increase(rerail_retries_refused_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used up its share of retries, and stops replies that it could heal."

      - alert: RerailIncidentsNotStored
        expr: min_over_time(rerail_incidents_unstored[5m]) > 0 or increase(rerail_incidents_lost_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its database."

      - alert: RerailErrors
        expr: increase(rerail_errors_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} logged an error of its own."
