from contextlib import closing

import pytest

from s3.rig import Place, Seaweed


@pytest.fixture(scope="module")
def seaweed(network, tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def place(seaweed):
    place = Place(seaweed)
    with closing(place.way):
        yield place
