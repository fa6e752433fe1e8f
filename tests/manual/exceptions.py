"""The steps of the manual that its reader does not take, and why. Every other step runs."""

from tests.manual.pages import PAGES, steps

# These need a registry. The tests' own environment and the npm packages of `make peers` stand in for what they install.
INSTALLS = ("python3 -m venv", "npm install")

# Page: {how the steps begin: why not}
NOT_RUN = {
    "README.md": {
        "capgate demo": "tests/scenarios/test_demo.py runs this very command.",
        "make test": "It is this suite.",
    },
    "docs/agentdojo.md": {"make agentdojo": "It takes minutes, in an environment of its own."},
    "docs/guides/coding-agent.md": {
        "capgate run --profile coding -- c": "tests/contain/test_coding_agents.py runs these very commands.",
    },
    "docs/deployment.md": {
        "docker ": "It needs a container engine. tests/deploy/test_topology.py runs the services as processes.",
        "kubectl ": "It needs a cluster. tests/deploy/test_files.py validates the manifests.",
        "for role in authz tools launcher console; do kubectl ": "It needs a cluster.",
        "sudo ": "It changes the machine, as root. tests/deploy/test_files.py validates the units.",
    },
    "docs/performance.md": {"make benchmark": "It takes minutes, on a quiet machine."},
}


def steps_to_run(page):
    return [step for step in steps(PAGES[page]) if not step.text.startswith((*INSTALLS, *NOT_RUN.get(page, ())))]
