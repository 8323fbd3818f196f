groups:
  - name: stream-nb-workers
    rules:
      - alert: StreamNBNoWorker
        # A killed worker's series disappear, so the last day's series list the groups.
        expr: >-
          count by (group) (last_over_time(stream_nb_ready[1d])) unless on (group) stream_nb_ready == 1
          or absent_over_time(stream_nb_ready[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No worker of {{ or $labels.group \"any group\" }} is ready."

      - alert: StreamNBWorkerNotReady
        expr: stream_nb_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.group }} is not ready. Its /readyz reports the reason."

      - alert: StreamNBModelFull
        expr: max by (group) (delta(stream_nb_model_overflow[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A feature of {{ $labels.group }} has reached max_categories or max_vocabulary. The worker's log names it."

  # The workers decide when these open and resolve. The range bridges a worker's restart.
  - name: stream-nb-alerts
    rules:
      - alert: StreamNBInputLost
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="lost_input"}[2m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "Input of {{ $labels.group }} was deleted before it was read."

      - alert: StreamNBLabelsLost
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="labels_deleted"}[2m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "Labels of {{ $labels.group }} may have been deleted before they were read."

      - alert: StreamNBPendingLimit
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="expired_by_size"}[2m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} has too many waiting events, and ends their waits early."

      - alert: StreamNBFallingBehind
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="lag"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is behind its input."

      - alert: StreamNBManyRejects
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind=~"rejects|label_rejects"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of messages are written to {{ $labels.group }}.rejects."

      - alert: StreamNBClassLimit
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="refused_labels"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has reached model.max_classes. Is the label an id?"

      - alert: StreamNBNoLabels
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="no_labels"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} receives no labels. Check events.label and kafka.labels."

      - alert: StreamNBUnmatchedLabels
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="unmatched_labels"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "Late labels of {{ $labels.group }} match no event. Check events.id."

      - alert: StreamNBFeatureMissing
        expr: max by (group, feature) (max_over_time(stream_nb_alert_open{kind="missing_feature"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "The feature {{ $labels.feature }} of {{ $labels.group }} has no values."

      - alert: StreamNBOneClassLabelled
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="one_class"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "Late labels of {{ $labels.group }} contain only one class. Set events.default_label."

      - alert: StreamNBErrorRateChanged
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="error_rate"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "The error rate of {{ $labels.group }} has risen."

      - alert: StreamNBFeatureMoved
        expr: max by (group, feature) (max_over_time(stream_nb_alert_open{kind="feature"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "The feature {{ $labels.feature }} of {{ $labels.group }} has drifted."

      - alert: StreamNBTargetPrecision
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="target_precision"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "No threshold gives {{ $labels.group }} its decision.target_precision."

      - alert: StreamNBWorseThanBaseline
        expr: max by (group) (max_over_time(stream_nb_alert_open{kind="baseline"}[2m])) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is no better than always answering the most frequent class."
