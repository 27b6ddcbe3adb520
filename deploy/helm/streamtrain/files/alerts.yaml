# Every alert keeps `namespace`. Alertmanager routes by it, and two models may share a name.
groups:
  - name: streamtrain-freshness
    rules:
      - alert: StreamtrainTrainerDown
        expr: |
          # It counts its own series, so that it goes on firing when the day has passed.
          group by (namespace, model) (
            max_over_time(streamtrain_ingesting[1d]) or ALERTS{alertname="StreamtrainTrainerDown"}
          ) unless max by (namespace, model) (streamtrain_ingesting)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The trainer of {{ $labels.model }} is not running."
          runbook: docs/runbook.md#streamtraintrainerdown
      - alert: StreamtrainTrainerStalled
        expr: streamtrain_ingesting == 0 or streamtrain_heartbeat_age_seconds > 300
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The trainer of {{ $labels.model }} is stuck, or waiting for Kafka or the store."
          runbook: docs/runbook.md#streamtraintrainerstalled
      - alert: StreamtrainStoreDamaged
        expr: streamtrain_store_damaged == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} has stopped learning or measuring until a damaged file is repaired."
          runbook: docs/runbook.md#streamtrainstoredamaged
      - alert: StreamtrainModelStale
        expr: |
          time() - streamtrain_last_train_success_timestamp_seconds
            > 3 * streamtrain_window_size_seconds + 1800
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has had no new version for over three windows."
          runbook: docs/runbook.md#streamtrainmodelstale
      - alert: StreamtrainFitsFailing
        expr: increase(streamtrain_fit_failures_total[1h]) >= 2
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Fits of {{ $labels.model }} fail or pass their deadline."
          runbook: docs/runbook.md#streamtrainfitsfailing
      - alert: StreamtrainLagGrowing
        expr: streamtrain_kafka_lag_records > 10000 and deriv(streamtrain_kafka_lag_records[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} is falling behind {{ $labels.topic }}."
          runbook: docs/runbook.md#streamtrainlaggrowing
  - name: streamtrain-quality
    rules:
      - alert: StreamtrainAucDrift
        expr: streamtrain_auc_drift > 0.05 and streamtrain_auc_drift_significant == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The AUC of {{ $labels.model }} has fallen by more than chance explains."
          runbook: docs/runbook.md#streamtrainaucdrift
      - alert: StreamtrainPaymentsUnscored
        expr: streamtrain_unscored_share > 0.05
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Payments to {{ $labels.model }} lack their served score."
          runbook: docs/runbook.md#streamtrainpaymentsunscored
      - alert: StreamtrainWindowHeld
        expr: streamtrain_held_windows > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} holds a window whose count of frauds is too {{ $labels.positives }}."
          runbook: docs/runbook.md#streamtrainwindowheld
      - alert: StreamtrainWindowSelfReleased
        expr: increase(streamtrain_decisions_total{decision="self_released"}[1h]) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} took held frauds for a real attack, and learned them."
          runbook: docs/runbook.md#streamtrainwindowselfreleased
      - alert: StreamtrainRepeatedRejections
        expr: streamtrain_consecutive_rejections >= 3
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The gate keeps rejecting candidates for {{ $labels.model }}."
          runbook: docs/runbook.md#streamtrainrepeatedrejections
      - alert: StreamtrainFlagRateRejection
        expr: streamtrain_flag_rate_rejected == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A candidate for {{ $labels.model }} would have moved the flag rate too far."
          runbook: docs/runbook.md#streamtrainflagraterejection
  - name: streamtrain-data
    rules:
      - alert: StreamtrainFeatureDrift
        expr: streamtrain_feature_psi > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.feature }} has shifted for {{ $labels.model }}."
          runbook: docs/runbook.md#streamtrainfeaturedrift
      - alert: StreamtrainScoreDrift
        expr: streamtrain_score_psi > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The scores of {{ $labels.model }} have shifted."
          runbook: docs/runbook.md#streamtrainscoredrift
      - alert: StreamtrainMissingRateDrift
        expr: |
          abs(streamtrain_missing_rate - on (namespace, model, feature) group_left
            avg by (namespace, model, feature) (quantile_over_time(0.5, streamtrain_missing_rate[7d]))) > 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.feature }} is missing far more or less often than usual for {{ $labels.model }}."
          runbook: docs/runbook.md#streamtrainmissingratedrift
      - alert: StreamtrainRequestsLackFeature
        # Against the last day, and against the topic, which shows a client that never sent it.
        expr: |
          sum by (namespace, model, feature) (rate(streamtrain_missing_values_total[10m]))
            / on (namespace, model) group_left sum by (namespace, model) (rate(streamtrain_scored_rows_total[10m]))
          - min by (namespace, model, feature) (
            sum by (namespace, model, feature) (rate(streamtrain_missing_values_total[1d]))
              / on (namespace, model) group_left sum by (namespace, model) (rate(streamtrain_scored_rows_total[1d]))
            or streamtrain_missing_rate + (streamtrain_unseen_category_rate or 0 * streamtrain_missing_rate)
          ) > 0.2
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Requests to {{ $labels.model }} lack {{ $labels.feature }} far more often than usual."
          runbook: docs/runbook.md#streamtrainrequestslackfeature
      - alert: StreamtrainFlagRateDrift
        expr: |
          abs(log2(
            sum by (namespace, model) (rate(streamtrain_flagged_rows_total[30m]))
            / sum by (namespace, model) (rate(streamtrain_scored_rows_total[30m]))
            / sum by (namespace, model) (rate(streamtrain_flagged_rows_total[1d]))
            * sum by (namespace, model) (rate(streamtrain_scored_rows_total[1d]))
          )) > 1
          and sum by (namespace, model) (increase(streamtrain_scored_rows_total[30m])) > 5000
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "The share of payments that {{ $labels.model }} flags has doubled or halved."
          runbook: docs/runbook.md#streamtrainflagratedrift
      - alert: StreamtrainDeadLetterSurge
        expr: |
          sum by (namespace, model) (rate(streamtrain_records_total{outcome="dead_letter"}[10m]))
          / sum by (namespace, model) (rate(streamtrain_records_total[10m])) > 0.02
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} rejects over 2% of its records."
          runbook: docs/runbook.md#streamtraindeadlettersurge
      - alert: StreamtrainCurrencyWithoutRate
        expr: max by (namespace, model) (streamtrain_unpriced_share) > 0
        labels: { severity: warning }
        annotations:
          summary: "Payments to {{ $labels.model }} are in a currency that has no rate."
          runbook: docs/runbook.md#streamtraincurrencywithoutrate
  - name: streamtrain-serving
    rules:
      - alert: StreamtrainServersDown
        expr: |
          # Only servers report model_stale.
          group by (namespace, model) (
            max_over_time(streamtrain_model_stale[1d]) or ALERTS{alertname="StreamtrainServersDown"}
          ) unless max by (namespace, model) (streamtrain_model_stale)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No server of {{ $labels.model }} is running."
          runbook: docs/runbook.md#streamtrainserversdown
      - alert: StreamtrainReplicasDisagree
        expr: |
          # A range, since a scrape can fall between two replicas' swaps.
          min by (namespace, model) (streamtrain_model_version)
            < max by (namespace, model) (min_over_time(streamtrain_model_version[1m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The replicas of {{ $labels.model }}, or its trainer, are on different versions."
          runbook: docs/runbook.md#streamtrainreplicasdisagree
      - alert: StreamtrainServerCannotLoad
        expr: streamtrain_model_stale == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A server of {{ $labels.model }} cannot read the store or the live version."
          runbook: docs/runbook.md#streamtrainservercannotload
      - alert: StreamtrainControlNotApplied
        expr: streamtrain_control_unapplied == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "A server of {{ $labels.model }} may not be applying {{ $labels.control }}."
          runbook: docs/runbook.md#streamtraincontrolnotapplied
      - alert: StreamtrainRuleErrors
        expr: rate(streamtrain_rule_errors_total[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The rule {{ $labels.rule }} of {{ $labels.model }} keeps failing on some payments."
          runbook: docs/runbook.md#streamtrainruleerrors
      - alert: StreamtrainSurge
        expr: streamtrain_surges > 0
        labels: { severity: critical }
        annotations:
          summary: "One {{ $labels.entity }} of {{ $labels.model }} has a surge of suspect payments."
          runbook: docs/runbook.md#streamtrainsurge
      - alert: StreamtrainActivityBehind
        # The median, since the delay rises and falls with each batch, and a restart is brief.
        # With the rate, since a lone test request never reaches the topic.
        expr: |
          quantile_over_time(0.5, streamtrain_activity_behind_seconds[3m]) > 3
          and on (namespace, model, instance) rate(streamtrain_scored_rows_total[2m]) > 0.1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A server of {{ $labels.model }} scores without the latest payments."
          runbook: docs/runbook.md#streamtrainactivitybehind
      - alert: StreamtrainServerWithoutKafka
        expr: streamtrain_kafka_behind_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A server of {{ $labels.model }} gets new payments only through the trainer."
          runbook: docs/runbook.md#streamtrainserverwithoutkafka
      - alert: StreamtrainOnlineStoreUnreadable
        expr: |
          streamtrain_online_store_readable == 0
          or rate(streamtrain_lacking_rows_total[2m]) > 0.01 * rate(streamtrain_scored_rows_total[2m])
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "A server of {{ $labels.model }} scores without its keys' history."
          runbook: docs/runbook.md#streamtrainonlinestoreunreadable
      - alert: StreamtrainOnlineStoreUnfilled
        expr: streamtrain_online_store_filled == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The trainer of {{ $labels.model }} cannot fill the online store."
          runbook: docs/runbook.md#streamtrainonlinestoreunfilled
      - alert: StreamtrainDecisionsWaiting
        expr: |
          streamtrain_decisions_waiting > 0 and rate(streamtrain_decisions_written_total[2m]) == 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "A server of {{ $labels.model }} cannot write its decisions, and will soon drop some."
          runbook: docs/runbook.md#streamtraindecisionswaiting
      - alert: StreamtrainDecisionsDropped
        expr: |
          increase(streamtrain_decisions_dropped_total{reason="buffer_full"}[10m]) > 0
          or rate(streamtrain_decisions_dropped_total{reason="no_id"}[10m])
          > ignoring (reason) 0.05 * rate(streamtrain_scored_rows_total[10m])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A server of {{ $labels.model }} drops decisions, so blocked payments may be learned as good."
          runbook: docs/runbook.md#streamtraindecisionsdropped
      - alert: StreamtrainClockSkew
        expr: |
          abs(streamtrain_activity_clock_skew_seconds) > 30
          and on (namespace, model, instance) rate(streamtrain_scored_rows_total[2m]) > 0.1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The records and the requests of {{ $labels.model }} disagree about the time."
          runbook: docs/runbook.md#streamtrainclockskew
      - alert: StreamtrainServingErrors
        expr: |
          sum by (namespace, model) (rate(streamtrain_requests_total{code=~"5.."}[5m]))
          / sum by (namespace, model) (rate(streamtrain_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the requests to {{ $labels.model }} fail."
          runbook: docs/runbook.md#streamtrainservingerrors
      - alert: StreamtrainServingSlow
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, model, le) (rate(streamtrain_request_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The p99 of {{ $labels.model }} is over 50 ms."
          runbook: docs/runbook.md#streamtrainservingslow
