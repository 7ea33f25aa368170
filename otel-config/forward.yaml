# An OpenTelemetry Collector (contrib, 0.144 or later) that forwards every span and log record to Thinkmeter.
# There is no batch processor: it would acknowledge spans while they are only in memory.
extensions:
  file_storage:
    directory: /var/lib/otelcol/queue
    create_directory: true
    fsync: true

receivers:
  otlp:
    protocols:
      # These ports take spans without a token. Open them only to your own applications.
      grpc:
        endpoint: ${env:OTLP_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:OTLP_HOST:-127.0.0.1}:4318

exporters:
  otlp_http/thinkmeter:
    endpoint: ${env:THINKMETER_ENDPOINT}
    headers:
      Authorization: Bearer ${env:THINKMETER_TOKEN}
    sending_queue:
      storage: file_storage
      queue_size: 100000
      block_on_overflow: true
    retry_on_failure:
      # By default it gives up after five minutes, even with a queue on disk.
      max_elapsed_time: 0

service:
  extensions: [file_storage]
  pipelines:
    traces/thinkmeter:
      receivers: [otlp]
      exporters: [otlp_http/thinkmeter]
    logs/thinkmeter:
      receivers: [otlp]
      exporters: [otlp_http/thinkmeter]
