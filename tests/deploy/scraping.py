"""Reading a service's metrics and probes, as Prometheus and Kubernetes do."""

import httpx2
from prometheus_client.parser import text_string_to_metric_families


def _get(process, path):
    return httpx2.get(f"http://{process.events('metrics')[-1]['address']}{path}", trust_env=False, timeout=60)


def status_of(process, path):
    return _get(process, path).status_code


def metrics_of(process):
    """By the name without `capgate_`, and then the values of the labels in the order of their names."""
    return {
        (sample.name.removeprefix("capgate_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(_get(process, "/metrics").text)
        for sample in family.samples
    }
