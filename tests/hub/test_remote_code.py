"""Opening a model in a program that has not imported hf_iod."""

import json
import sys

import pytest
from transformers import pipeline

import hf_iod
from tests.support.tools import run

PROGRAM = """
import json, sys
from transformers import AutoImageProcessor, pipeline

def detect(**options):
    found = pipeline("object-detection", "me/remote", revision="task-1", **options)
    return found(sys.argv[1], threshold=0.05, unknown=True)

class NotInstalled:
    def find_spec(self, name, *_):
        if name == "hf_iod":
            raise ModuleNotFoundError("No module named 'hf_iod'", name=name)

def refusal(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except (ImportError, ValueError) as error:
        return str(error)

sys.meta_path.insert(0, NotInstalled())
refusals = [
    refusal(detect, trust_remote_code=False),
    refusal(detect, trust_remote_code=True),
    refusal(AutoImageProcessor.from_pretrained, "me/remote", trust_remote_code=True),
]
del sys.meta_path[0]
print(json.dumps([*refusals, detect(trust_remote_code=True)]))
"""


@pytest.mark.slow
def test_trust_remote_code_works_with_the_package_and_names_it_without(trained, shapes):
    hf_iod.push(trained(), "me/remote")
    image = str(shapes / "test" / "test-0000.jpg")
    untrusted, *missing, found = json.loads(run(sys.executable, "-c", PROGRAM, image).stdout)
    assert "trust_remote_code=True" in untrusted
    for message in missing:
        assert "needs the hf-iod package" in message
        assert "pip install hf" not in message
    own = pipeline("object-detection", str(trained()), revision="task-1")
    assert found == own(image, threshold=0.05, unknown=True) != []
