# /etc/patroni/config.yml on db-1, db-2 and db-3. See docs/cluster.md.
scope: postern
name: "@HOST@"

# Not etcd3: there, a Patroni 3.0.2 that has stalled can take the leader's key back from its successor.
etcd:
  hosts: [etcd-1:2379, etcd-2:2379, etcd-3:2379]

restapi:
  listen: 0.0.0.0:8008
  connect_address: "@HOST@:8008"
  authentication: { username: patroni, password: CHANGE-ME-patroni }

bootstrap:
  initdb: [{ encoding: UTF8 }, { locale: C }, data-checksums]
  # Read once, when the cluster is made. After that, use patronictl edit-config.
  dcs:
    # Only a standby that has every confirmed commit may be promoted.
    synchronous_mode: true
    # With no standby, commits wait. Otherwise the primary would confirm them alone.
    synchronous_mode_strict: true
    # The primary carries on without etcd, so long as it reaches both standbys.
    failsafe_mode: true
    # A silent primary is replaced after ttl seconds. Keep loop_wait + 2 * retry_timeout within it.
    ttl: 10
    loop_wait: 1
    retry_timeout: 4
    # One that crashes is replaced at once, since its recovery may take longer.
    primary_start_timeout: 0
    postgresql:
      # An old primary drops the commits that it never confirmed, and rejoins as a standby.
      use_pg_rewind: true
      remove_data_directory_on_rewind_failure: true
      parameters:
        max_connections: 200
        shared_buffers: 256MB
        autovacuum_naptime: 10s
        wal_keep_size: 256MB
        # A standby that is away holds back this much WAL at most. After that it needs patronictl reinit.
        max_slot_wal_keep_size: 16GB
        # Commits wait this long for a silent synchronous standby, before the other takes its place.
        wal_sender_timeout: 5s
        wal_receiver_timeout: 5s
        # A new primary confirms nothing until a standby has found it.
        wal_retrieve_retry_interval: 500ms

postgresql:
  listen: 0.0.0.0:5432
  connect_address: "@HOST@:5432"
  bin_dir: /usr/lib/postgresql/@VERSION@/bin
  data_dir: /var/lib/postgresql/@VERSION@/postern
  use_unix_socket: true
  parameters:
    unix_socket_directories: /run/postgresql
  authentication:
    superuser: { username: postgres, password: CHANGE-ME-postgres }
    replication: { username: replicator, password: CHANGE-ME-replicator }
  pg_hba:
    - local all all peer
    - host all all samenet scram-sha-256
    - host replication replicator samenet scram-sha-256
