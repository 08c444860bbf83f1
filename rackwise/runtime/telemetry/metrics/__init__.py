"""Metrics, through OpenTelemetry. Each service declares its own in its `metrics.py`.

    instruments.py   counters and histograms, recorded where things happen ──┐   export.py, the SDK ─┬▶ OTLP
    gauges.py        read from a service's state when somebody asks ─────────┘                       └▶ endpoint.py

The SDK is large, so nothing imports `export.py` or what follows it unless metrics are on.
"""
