groups:
  - name: dunnage
    rules:
      - alert: DunnagePodsPendingTooLong
        expr: max(dunnage_oldest_pending_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A pod has waited for a node for over ten minutes.
          action: Run `dunnage status` to see which, then `dunnage explain pod/NAME`.

      - alert: DunnageLaunchesFailing
        # Failures that fall back to another offering are routine, so only those with no success count.
        expr: |
          sum by (nodepool) (increase(dunnage_launch_failures_total[35m])) > 1
          unless sum by (nodepool) (increase(dunnage_launches_total[35m])) > 0
          or max by (nodepool) (dunnage_nodepool_backing_off) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.nodepool }} keeps failing to get nodes.
          action: Run `dunnage events --type launch.failed` for the cause; allow more types or zones, or mend the node class.

      - alert: DunnageServiceLagging
        expr: max by (service) (dunnage_log_lag_messages and dunnage_leader == 1) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} is behind the log, and decides nothing until it catches up.
          action: Check its CPU limit and the health of NATS.

      - alert: DunnageServiceWithoutLeader
        # A service whose every process is gone has no series, so the last day's are asked for too.
        expr: max by (service) (max_over_time(dunnage_leader[1d])) unless max by (service) (dunnage_leader) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No process leads the {{ $labels.service }}.
          action: Check that its pods run; their /readyz names what they wait for.

      - alert: DunnageViewOutOfDate
        expr: min(dunnage_view_fresh) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The watcher is not keeping up with the API server, so new pods may go unseen.
          action: Read the watcher's log, which names the right, CRD or connection that it lacks.

      - alert: DunnageDisruptionBlocked
        # Most nodes are held back from consolidation for good, because they are well used.
        expr: |
          max(dunnage_disruption_blocked_seconds{method=~"Drifted|Expired|Unhealthy"}) > 86400
          or max(dunnage_oldest_move_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node that should go has been held for a day, or has been draining for an hour.
          action: Run `dunnage explain nodepool/NAME`, then `dunnage explain node/NAME` for the PDB, pod or budget.
