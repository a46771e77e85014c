# Each rule fires for the cache that is sick, and not for the one that is well. scripts/alertcheck runs this.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'corral_loads_total{cache="well",cause="early"}', values: 0+100x70}
      - {series: 'corral_loads_total{cache="sick",cause="early"}', values: 0+100x70}
      - {series: 'corral_loads_failed_total{cache="well"}', values: 0+10x70}
      - {series: 'corral_loads_failed_total{cache="sick"}', values: 0+30x70}
      - {series: 'corral_loads_shed_total{cache="well"}', values: 5+0x70}
      - {series: 'corral_loads_shed_total{cache="sick"}', values: 5+1x70}
      - {series: 'corral_loads_not_kept_total{cache="well"}', values: 5+0x70}
      - {series: 'corral_loads_not_kept_total{cache="sick"}', values: 5+1x70}
      - {series: 'corral_store_errors_total{cache="well"}', values: 5+0x70}
      - {series: 'corral_store_errors_total{cache="sick"}', values: 5+1x70}
      - {series: 'corral_store_down{cache="well"}', values: 0+0x70}
      - {series: 'corral_store_down{cache="sick"}', values: 1+0x70}
      - {series: 'corral_invalidations_owed{cache="well"}', values: 0+0x70}
      - {series: 'corral_invalidations_owed{cache="sick"}', values: 1+0x70}
      - {series: 'corral_disabled{cache="well"}', values: 0+0x70}
      - {series: 'corral_disabled{cache="sick"}', values: 1+0x70}
      - {series: 'corral_queue_duration_seconds_bucket{cache="well",le="0.1"}', values: 0+100x70}
      - {series: 'corral_queue_duration_seconds_bucket{cache="sick",le="0.1"}', values: 0+50x70}
      - {series: 'corral_queue_duration_seconds_bucket{cache="well",le="1"}', values: 0+100x70}
      - {series: 'corral_queue_duration_seconds_bucket{cache="sick",le="1"}', values: 0+100x70}
      - {series: 'corral_queue_duration_seconds_bucket{cache="well",le="+Inf"}', values: 0+100x70}
      - {series: 'corral_queue_duration_seconds_bucket{cache="sick",le="+Inf"}', values: 0+100x70}
      - {series: 'corral_load_duration_seconds_bucket{cache="well",le="10"}', values: 0+100x70}
      - {series: 'corral_load_duration_seconds_bucket{cache="sick",le="10"}', values: 0+50x70}
      - {series: 'corral_load_duration_seconds_bucket{cache="well",le="30"}', values: 0+100x70}
      - {series: 'corral_load_duration_seconds_bucket{cache="sick",le="30"}', values: 0+100x70}
      - {series: 'corral_load_duration_seconds_bucket{cache="well",le="+Inf"}', values: 0+100x70}
      - {series: 'corral_load_duration_seconds_bucket{cache="sick",le="+Inf"}', values: 0+100x70}
      - {series: 'corral_store_duration_seconds_bucket{cache="well",le="0.05"}', values: 0+100x70}
      - {series: 'corral_store_duration_seconds_bucket{cache="sick",le="0.05"}', values: 0+50x70}
      - {series: 'corral_store_duration_seconds_bucket{cache="well",le="0.25"}', values: 0+100x70}
      - {series: 'corral_store_duration_seconds_bucket{cache="sick",le="0.25"}', values: 0+100x70}
      - {series: 'corral_store_duration_seconds_bucket{cache="well",le="+Inf"}', values: 0+100x70}
      - {series: 'corral_store_duration_seconds_bucket{cache="sick",le="+Inf"}', values: 0+100x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: CorralOriginFailing
        exp_alerts:
          - exp_labels: {cache: sick, severity: page}
            exp_annotations:
              summary: Over a fifth of the loads of sick fail.
      - eval_time: 65m
        alertname: CorralLoadsShed
        exp_alerts:
          - exp_labels: {cache: sick, severity: page}
            exp_annotations:
              summary: The Limiter has no room for some loads of sick.
      - eval_time: 65m
        alertname: CorralStoreUnreachable
        exp_alerts:
          - exp_labels: {cache: sick, severity: page}
            exp_annotations:
              summary: Nodes of sick cannot reach the store.
      - eval_time: 65m
        alertname: CorralInvalidationsStuck
        exp_alerts:
          - exp_labels: {cache: sick, severity: page}
            exp_annotations:
              summary: Invalidations of sick have not reached the store.
      - eval_time: 65m
        alertname: CorralLoadsQueue
        exp_alerts:
          - exp_labels: {cache: sick, severity: ticket}
            exp_annotations:
              summary: Loads of sick wait for the Limiter.
      - eval_time: 65m
        alertname: CorralLoadsSlow
        exp_alerts:
          - exp_labels: {cache: sick, severity: ticket}
            exp_annotations:
              summary: Loads of sick are outgrowing its TTL.
      - eval_time: 65m
        alertname: CorralValuesNotKept
        exp_alerts:
          - exp_labels: {cache: sick, severity: ticket}
            exp_annotations:
              summary: Values of sick are not kept.
      - eval_time: 65m
        alertname: CorralStoreErrors
        exp_alerts:
          - exp_labels: {cache: sick, severity: ticket}
            exp_annotations:
              summary: The store of sick is flaky or full.
      - eval_time: 65m
        alertname: CorralStoreSlow
        exp_alerts:
          - exp_labels: {cache: sick, severity: ticket}
            exp_annotations:
              summary: Calls to the store of sick are nearing StoreTimeout.
      - eval_time: 65m
        alertname: CorralDisabled
        exp_alerts:
          - exp_labels: {cache: sick, severity: ticket}
            exp_annotations:
              summary: The cache sick has been off for an hour.

  # Each feed's rule fires for the group that is sick, and not for the one that is well.
  - interval: 1m
    input_series:
      - {series: 'corral_feed_lag_seconds{group="well",instance="a"}', values: 1+0x70}
      - {series: 'corral_feed_lag_seconds{group="sick",instance="a"}', values: 1+0x70}
      - {series: 'corral_feed_lag_seconds{group="sick",instance="b"}', values: 1+0x63 6+60x6}
      - {series: 'corral_feed_wal_retained_bytes{group="well"}', values: 40e9+0x70}
      - {series: 'corral_feed_wal_retained_bytes{group="sick"}', values: 60e9+0x70}
      - {series: 'corral_feed_wal_limit_bytes{group="well"}', values: 100e9+0x70}
      - {series: 'corral_feed_wal_limit_bytes{group="sick"}', values: 100e9+0x70}
      - {series: 'corral_feed_wal_retained_bytes{group="well-unlimited"}', values: 9e9+0x70}
      - {series: 'corral_feed_wal_retained_bytes{group="sick-unlimited"}', values: 11e9+0x70}
      - {series: 'corral_feed_gaps_total{group="well"}', values: 5+0x70}
      - {series: 'corral_feed_gaps_total{group="sick"}', values: 5 6+0x9 7+0x9 8+0x9 9+0x9 10+0x9 11+0x9 12+0x9}
      - {series: 'corral_feed_unfollowed_total{group="well"}', values: 5+0x70}
      - {series: 'corral_feed_unfollowed_total{group="sick"}', values: 5+1x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: CorralFeedBehind
        exp_alerts:
          - exp_labels: {group: sick, severity: page}
            exp_annotations:
              summary: The feed of sick is over MaxLag behind, so the database gets more loads.
      - eval_time: 65m
        alertname: CorralFeedSlotNearLimit
        exp_alerts:
          - exp_labels: {group: sick, severity: page}
            exp_annotations:
              summary: The slot of sick holds over half of the WAL at which it is lost.
      - eval_time: 65m
        alertname: CorralFeedSlotLarge
        exp_alerts:
          - exp_labels: {group: sick-unlimited, severity: page}
            exp_annotations:
              summary: The slot of sick-unlimited has no limit, and its WAL may fill the database's disk.
      - eval_time: 65m
        alertname: CorralFeedGaps
        exp_alerts:
          - exp_labels: {group: sick, severity: ticket}
            exp_annotations:
              summary: The feed of sick keeps deleting all its values.
      - eval_time: 65m
        alertname: CorralFeedReadsUnfollowed
        exp_alerts:
          - exp_labels: {group: sick, severity: ticket}
            exp_annotations:
              summary: Loaders of sick read something that its feed cannot follow.

  # No feed's rule fires at any time in a deploy with a migration. A new process takes over at 10m, and is behind for one
  # scrape. It reads a table that is not published until 20m. The migration runs DDL from 11m to 40m, and for three
  # minutes of that the slot holds much WAL. So each rule is pending for a while, and no more.
  - interval: 1m
    input_series:
      - {series: 'corral_feed_lag_seconds{group="shop",instance="old"}', values: 1+0x9 stale}
      - {series: 'corral_feed_lag_seconds{group="shop",instance="new"}', values: _x10 8 1+0x109}
      - {series: 'corral_feed_wal_retained_bytes{group="shop",instance="old"}', values: 1e6+0x9 stale}
      - {series: 'corral_feed_wal_retained_bytes{group="shop",instance="new"}', values: _x10 1e6+0x9 12e9+0x2 1e6+0x97}
      - {series: 'corral_feed_wal_limit_bytes{group="shop",instance="old"}', values: 20e9+0x9 stale}
      - {series: 'corral_feed_wal_limit_bytes{group="shop",instance="new"}', values: _x10 20e9+0x110}
      - {series: 'corral_feed_wal_retained_bytes{group="unlimited"}', values: 1e6+0x19 12e9+0x2 1e6+0x97}
      - {series: 'corral_feed_gaps_total{group="shop",instance="old"}', values: 5+0x9 stale}
      - {series: 'corral_feed_gaps_total{group="shop",instance="new"}', values: _x10 0+3x30 90+0x79}
      - {series: 'corral_feed_unfollowed_total{group="shop",instance="new"}', values: _x10 0+100x10 1000+0x99}
    promql_expr_test:
      - eval_time: 2h
        expr: count by (alertname, alertstate) (count_over_time(ALERTS[2h]))
        exp_samples:
          - {labels: '{alertname="CorralFeedBehind",alertstate="pending"}', value: 1}
          - {labels: '{alertname="CorralFeedSlotNearLimit",alertstate="pending"}', value: 1}
          - {labels: '{alertname="CorralFeedSlotLarge",alertstate="pending"}', value: 1}
          - {labels: '{alertname="CorralFeedGaps",alertstate="pending"}', value: 1}
          - {labels: '{alertname="CorralFeedReadsUnfollowed",alertstate="pending"}', value: 1}
