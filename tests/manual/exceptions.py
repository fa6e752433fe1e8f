"""The steps of the manual that its reader does not take, and why. Every other step runs."""

from tests.manual.pages import PAGES, steps

# Page: {how the steps begin: why not}
NOT_RUN = {
    "README.md": {
        "make demo": "It installs from a registry, and then runs `capgate demo`.",
        "capgate demo": "tests/scenarios/test_demo.py runs this very command.",
        "make refunds": "It needs a registry. tests/examples/test_refunds.py runs the example.",
        "make test": "It is this suite.",
        "pip install": "It needs a registry. scripts/check_packages.sh installs the built packages.",
    },
    "docs/agentdojo.md": {"make agentdojo": "It takes minutes, in an environment of its own."},
    "docs/company.md": {"make refunds": "It needs a registry. tests/examples/test_refunds.py runs the example."},
    "docs/coding-agents.md": {"capgate run": "tests/contain/test_coding_agents.py runs these very commands."},
    "docs/deployment.md": {
        "docker ": "It needs a container engine. tests/deploy/test_topology.py runs the services as processes.",
        "kubectl ": "It needs a cluster. tests/deploy/test_files.py validates the manifests.",
        "for role in authz tools launcher console; do kubectl ": "It needs a cluster.",
        "sudo ": "It changes the machine, as root. tests/deploy/test_files.py validates the units.",
    },
    "docs/examples.md": {"npm install": "It needs a registry. The packages come from `make peers`."},
    "docs/experiments.md": {
        "capgate experiment --url": "It needs a model. tests/scenarios/test_experiment.py uses a scripted endpoint.",
    },
    "docs/performance.md": {"make benchmark": "It takes minutes, on a quiet machine."},
    "docs/pi.md": {"npm install": "It needs a registry. Pi comes from `make peers`."},
    "docs/runbook.md": {"capgate ": "tests/operator/test_runbook.py runs these, each section in its own incident."},
}


def steps_to_run(page):
    return [step for step in steps(PAGES[page]) if not step.text.startswith(tuple(NOT_RUN.get(page, ())))]
