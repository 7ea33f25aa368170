# Adds your tracing backend to forward.yaml. The Collector merges the two:
#   otelcol-contrib --config forward.yaml --config fan-out.yaml
# Sampling is in the backend's pipeline alone. Thinkmeter's gets every span, or its totals would be short.
processors:
  probabilistic_sampler:
    sampling_percentage: 10

exporters:
  otlp_http/backend:
    endpoint: ${env:TRACING_BACKEND_ENDPOINT}

service:
  pipelines:
    traces/backend:
      receivers: [otlp]
      processors: [probabilistic_sampler]
      exporters: [otlp_http/backend]
