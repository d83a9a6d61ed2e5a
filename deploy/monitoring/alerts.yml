# Alert rules for Prometheus, for the two jobs of prometheus.yml.
groups:
  - name: leveret-nodes
    rules:
      - alert: LeveretNodeDown
        expr: up{job="leveret"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Look at its log. Its unreplicated queues are out of reach until it returns.

      - alert: LeveretMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is low on memory, and publishers are blocked"
          description: Look for many unacknowledged messages or connections, or raise vm_memory_high_watermark.

      - alert: LeveretDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is low on disk, and publishers are blocked"
          description: Consume or purge the longest queues, or enlarge the disk.

      - alert: LeveretStorageFailed
        expr: leveret_alarms_storage_failed == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its journal, and publishers are blocked"
          description: Its log names the error. It resumes by itself once writes succeed.

      - alert: LeveretDiskFillsSoon
        expr: predict_linear(rabbitmq_disk_space_available_bytes[1h], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will run out of disk within four hours"
          description: Find the queue that grows.

      - alert: LeveretSocketsNearLimit
        expr: rabbitmq_process_open_tcp_sockets / rabbitmq_process_max_tcp_sockets > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its sockets"
          description: Look for a client that leaks connections, or raise the limit on open files.

      - alert: LeveretSlowDisk
        expr: histogram_quantile(0.99, rate(leveret_journal_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanizeDuration }} to sync"
          description: Confirms of persistent messages wait that long. Look at what else uses the disk.

      - alert: LeveretOverloaded
        expr: leveret_event_loop_delay_p99_seconds > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} starts work {{ $value | humanizeDuration }} late"
          description: Give it a core of its own, or spread clients and leaders over more nodes.

      - alert: LeveretCertificateExpires
        expr: leveret_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A certificate of {{ $labels.instance }} expires within two weeks"
          description: Replace its files. The node picks them up without a restart.

      - alert: LeveretFailedLogins
        expr: increase(rabbitmq_auth_attempts_failed_total[5m]) >= 20
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing logins over {{ $labels.protocol }}"
          description: Its log names the users and their addresses.

  - name: leveret-cluster
    rules:
      - alert: LeveretEtcdLost
        expr: leveret_etcd_connected == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost etcd"
          description: Nothing can be declared or changed through it, and mirrored queues cannot fail over.

      - alert: LeveretNodeFenced
        expr: leveret_fence_state{state="stale"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} may have missed a definition, and serves no clients"
          description: Restore its connection to etcd.

      - alert: LeveretPeerUnreachable
        expr: rabbitmq_unreachable_cluster_peers_count > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of the other nodes"
          description: Start them, or mend the network. Forget a node that is lost for good.

      - alert: LeveretQueuesWithoutLeader
        expr: leveret_queues_leaderless > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} finds no leader for {{ $value }} queues"
          description: They take and deliver nothing. The HTTP API lists them with the state down.

      - alert: LeveretCopiesOutOfSync
        expr: leveret_queue_replicas_unsynced > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} copies of the queues that {{ $labels.instance }} leads are not in sync"
          description: Another failure could stop those queues. Their pages in the console say why.

      - alert: LeveretNodeStillDrained
        expr: leveret_node_drained == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has been drained for an hour"
          description: Revive it when its maintenance is over.

  - name: leveret-messages
    rules:
      - alert: LeveretMessagesDropped
        expr: increase(leveret_messages_dropped_total{reason=~"unroutable|maxlen|delivery_limit|cycle"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops messages, with the reason {{ $labels.reason }}"
          description: GET /api/drops lists their queues and routing keys.

      - alert: LeveretDeadLettersHeld
        expr: leveret_detailed_queue_dead_letters_held > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} in vhost {{ $labels.vhost }} cannot pass on its dead letters"
          description: Their exchange or queue is missing, full or down.

      - alert: LeveretConsumersBehind
        expr: leveret_detailed_queue_oldest_message_age_seconds > 900 and rabbitmq_detailed_queue_consumers > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} in vhost {{ $labels.vhost }} has a message that has waited {{ $value | humanizeDuration }}"
          description: Its consumers are stuck, or too few.

      - alert: LeveretQueueWithoutConsumers
        expr: rabbitmq_detailed_queue_messages_ready > 0 and rabbitmq_detailed_queue_consumers == 0 unless leveret_detailed_stream_next_offset
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "Queue {{ $labels.queue }} in vhost {{ $labels.vhost }} has messages and no consumer"
          description: Start its consumers. In a queue of dead letters, look at why they died.
