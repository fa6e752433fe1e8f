"""Coverage-guided fuzzing of one target. It needs `pip install atheris`.

    python -m tests.fuzz.run TARGET FOLDER [libFuzzer's flags, such as -max_total_time=60]

FOLDER keeps the corpus from run to run, and any input that fails. Add that input to FINDINGS in test_targets.py.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["authz"], exclude=["authz.v1"]):
    from tests.fuzz.bench import Bench
    from tests.fuzz.targets import TARGETS


def main():
    if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTARGET is one of: {', '.join(TARGETS)}.")
    program, name, folder, *flags = sys.argv
    target, corpus, words = TARGETS[name], Path(folder, name), Path(folder, f"{name}.dict")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed.encode())
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    with Bench() as bench:
        options = [f"-dict={words}", f"-artifact_prefix={corpus}-", "-timeout=10", *flags]
        atheris.Setup([program, str(corpus), *options], lambda data: target.check(data, bench))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
