# For `promtool test rules`. On "bad" everything goes wrong; on "good" nothing should fire.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'rerail_upstream_sick{instance="bad"}', values: 1x60}
      - {series: 'rerail_upstream_sick{instance="good"}', values: 0x60}
      - {series: 'rerail_replies_total{instance="bad",model="m"}', values: 0+20x60}
      - {series: 'rerail_incidents_total{instance="bad",model="m",kind="loop"}', values: 0+1x60}
      - {series: 'rerail_replies_total{instance="good",model="m"}', values: 0+100x60}
      - {series: 'rerail_incidents_total{instance="good",model="m",kind="loop"}', values: 0+1x60}
      - {series: 'rerail_incidents_total{instance="good",model="m",kind="leak"}', values: 0+50x60}
      - {series: 'rerail_replies_total{instance="good",model="rare"}', values: 0x40 1x20}
      - {series: 'rerail_incidents_total{instance="good",model="rare",kind="loop"}', values: 0x40 1x20}
      - {series: 'rerail_upstream_errors_total{instance="bad",model="m",reason="status 500"}', values: 0+1x60}
      - {series: 'rerail_upstream_errors_total{instance="good",model="m",reason="no answer"}', values: 0x50 2x10}
      - {series: 'rerail_retries_refused_total{instance="bad"}', values: 0+1x60}
      - {series: 'rerail_retries_refused_total{instance="good"}', values: 3x60}
      - {series: 'rerail_incidents_unstored{instance="bad"}', values: 4x60}
      - {series: 'rerail_incidents_unstored{instance="good"}', values: 0x58 1 1}
      - {series: 'rerail_errors_total{instance="bad"}', values: 0+1x60}
      - {series: 'rerail_errors_total{instance="good"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="RerailUpstreamSick",instance="bad"}', value: 1}
          - {labels: '{alertname="RerailFailureRateHigh",instance="bad"}', value: 1}
          - {labels: '{alertname="RerailUpstreamErrors",instance="bad"}', value: 1}
          - {labels: '{alertname="RerailRetriesRefused",instance="bad"}', value: 1}
          - {labels: '{alertname="RerailIncidentsNotStored",instance="bad"}', value: 1}
          - {labels: '{alertname="RerailErrors",instance="bad"}', value: 1}
