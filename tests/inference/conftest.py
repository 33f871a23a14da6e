import pytest

import hf_iod


@pytest.fixture(scope="module")
def detector(trained):
    return hf_iod.load(trained(), threshold=0.2)


@pytest.fixture(scope="module")
def paths(shapes):
    return sorted((shapes / "test").glob("*.jpg"))
