# Prometheus rules for Corral's metrics. StaleIfError, and carrying on without the store, hide failures from your
# callers and so from your usual alerts. The thresholds are starting points.
groups:
  - name: corral
    rules:
      # Keep "for" well under your StaleIfError.
      - alert: CorralOriginFailing
        expr: sum by (cache) (rate(corral_loads_failed_total[5m])) / sum by (cache) (rate(corral_loads_total[5m])) > 0.2
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Over a fifth of the loads of {{ $labels.cache }} fail.

      - alert: CorralLoadsShed
        expr: sum by (cache) (rate(corral_loads_shed_total[2m])) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: The Limiter has no room for some loads of {{ $labels.cache }}.

      - alert: CorralStoreUnreachable
        expr: sum by (cache) (corral_store_down) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Nodes of {{ $labels.cache }} cannot reach the store.

      - alert: CorralInvalidationsStuck
        expr: sum by (cache) (corral_invalidations_owed) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Invalidations of {{ $labels.cache }} have not reached the store.

      # Make the threshold a tenth of your callers' deadline, in seconds.
      - alert: CorralLoadsQueue
        expr: histogram_quantile(0.9, sum by (cache, le) (rate(corral_queue_duration_seconds_bucket[10m]))) > 0.1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Loads of {{ $labels.cache }} wait for the Limiter.

      # Make the threshold a quarter of your TTL, in seconds.
      - alert: CorralLoadsSlow
        expr: histogram_quantile(0.99, sum by (cache, le) (rate(corral_load_duration_seconds_bucket[10m]))) > 15
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Loads of {{ $labels.cache }} are outgrowing its TTL.

      - alert: CorralValuesNotKept
        expr: sum by (cache) (rate(corral_loads_not_kept_total[10m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Values of {{ $labels.cache }} are not kept.

      - alert: CorralStoreErrors
        expr: sum by (cache) (rate(corral_store_errors_total[10m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: The store of {{ $labels.cache }} is flaky or full.

      # Make the threshold a fifth of your StoreTimeout, in seconds.
      - alert: CorralStoreSlow
        expr: histogram_quantile(0.99, sum by (cache, le) (rate(corral_store_duration_seconds_bucket[10m]))) > 0.05
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Calls to the store of {{ $labels.cache }} are nearing StoreTimeout.

      - alert: CorralDisabled
        expr: sum by (cache) (corral_disabled) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The cache {{ $labels.cache }} has been off for an hour.

  # These are for a feed from corralpg, and never fire without one.
  - name: corral-feed
    rules:
      # Make the threshold your MaxLag, in seconds.
      - alert: CorralFeedBehind
        expr: max by (group) (corral_feed_lag_seconds) > 5
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The feed of {{ $labels.group }} is over MaxLag behind, so the database gets more loads.

      - alert: CorralFeedSlotNearLimit
        expr: max by (group) (corral_feed_wal_retained_bytes) / max by (group) (corral_feed_wal_limit_bytes) > 0.5
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The slot of {{ $labels.group }} holds over half of the WAL at which it is lost.

      # Make the threshold a quarter of the free space on the disk that has the WAL, in bytes.
      - alert: CorralFeedSlotLarge
        expr: max by (group) (corral_feed_wal_retained_bytes) > 10e9 unless on (group) corral_feed_wal_limit_bytes
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The slot of {{ $labels.group }} has no limit, and its WAL may fill the database's disk.

      # Each DDL statement is a gap. Keep "for" over the time of your longest migration plus the 15m.
      - alert: CorralFeedGaps
        expr: sum by (group) (rate(corral_feed_gaps_total[15m])) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The feed of {{ $labels.group }} keeps deleting all its values.

      - alert: CorralFeedReadsUnfollowed
        expr: sum by (group) (rate(corral_feed_unfollowed_total[10m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Loaders of {{ $labels.group }} read something that its feed cannot follow.
