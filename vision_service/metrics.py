"""What `/metrics` reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Counter("vision_requests", "Requests answered", ["route", "status"], registry=REGISTRY)
SECONDS = Histogram(
    "vision_request_seconds", "Time to answer, waiting included", ["route"], registry=REGISTRY
)
ADMITTED = Gauge("vision_requests_admitted", "Requests waiting or being worked on", registry=REGISTRY)
LOOKS = Counter("vision_looks", "Pictures and crops shown to the detector", registry=REGISTRY)
BATCH = Histogram(
    "vision_batch_size", "Pictures in one pass of the model", buckets=(1, 2, 4, 8, 16, 32), registry=REGISTRY
)
MODEL_SECONDS = Histogram("vision_model_seconds", "One pass of the local model", registry=REGISTRY)
NAMES = Counter("vision_name_embeddings", "Names looked up in the cache", ["result"], registry=REGISTRY)
