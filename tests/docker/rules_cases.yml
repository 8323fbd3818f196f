# For `promtool test rules`. Each case lists every alert that fires, which asserts that no other does.
rule_files: [../../docker/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: a healthy group, whose alerts have resolved
    interval: 1m
    input_series:
      - { series: 'stream_nb_ready{group="g"}', values: 1+0x30 }
      - { series: 'stream_nb_model_overflow{group="g"}', values: 5+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="error_rate"}', values: 1+0x15 0+0x14 }
      - { series: 'stream_nb_alert_open{group="g",kind="feature",feature="x"}', values: 1+0x15 stale }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 25m, exp_samples: [] }

  - name: one of two groups loses its only worker
    interval: 1m
    input_series:
      - { series: 'stream_nb_ready{group="g"}', values: 1+0x30 }
      - { series: 'stream_nb_ready{group="killed"}', values: 1+0x10 stale }
    promql_expr_test:
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="StreamNBNoWorker",group="killed"}', value: 1 }

  - name: no worker was ever scraped
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 5m
        alertname: StreamNBNoWorker
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No worker of any group is ready. }

  - name: every alert condition holds in one of two groups
    interval: 1m
    input_series:
      - { series: 'stream_nb_ready{group="other"}', values: 1+0x30 }
      - { series: 'stream_nb_ready{group="g"}', values: 0+0x30 }
      - { series: 'stream_nb_model_overflow{group="g"}', values: 0+9x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="lost_input"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="labels_deleted"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="expired_by_size"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="lag"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="rejects"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="label_rejects"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="refused_labels"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="no_labels"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="unmatched_labels"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="missing_feature",feature="x"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="one_class"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="error_rate"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="feature",feature="x"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="target_precision"}', values: 1+0x30 }
      - { series: 'stream_nb_alert_open{group="g",kind="baseline"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count by (alertname, group, feature) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="StreamNBNoWorker",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBWorkerNotReady",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBModelFull",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBInputLost",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBLabelsLost",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBPendingLimit",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBFallingBehind",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBManyRejects",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBClassLimit",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBNoLabels",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBUnmatchedLabels",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBFeatureMissing",group="g",feature="x"}', value: 1 }
          - { labels: '{alertname="StreamNBOneClassLabelled",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBErrorRateChanged",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBFeatureMoved",group="g",feature="x"}', value: 1 }
          - { labels: '{alertname="StreamNBTargetPrecision",group="g"}', value: 1 }
          - { labels: '{alertname="StreamNBWorseThanBaseline",group="g"}', value: 1 }
