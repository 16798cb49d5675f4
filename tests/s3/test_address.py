"""What `--blobs` and the AWS_* variables may hold. Nothing here makes a client."""

import pytest

from roost.model.errors import InvalidInput
from roost.model.s3_address import parse_address, take_keys


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("s3://bucket", "s3://bucket"),
        ("s3://bucket/", "s3://bucket"),
        ("s3://my.bucket/a/env=prod/.b/", "s3://my.bucket/a/env=prod/.b"),
    ],
)
def test_a_place_has_one_spelling(given, url):
    assert parse_address(given).url == url


@pytest.mark.parametrize("given", [None, "/blobs", "s3", "a/s3://b"])
def test_the_rest_are_folders(given):
    assert parse_address(given) is None


@pytest.mark.parametrize(
    "given",
    ["s3://", "s3:///a", "s3://bk//a", "s3://bk/../a", "s3://bk/a b", "gs://bk", "s3://id:hush@bk"],
)
def test_a_bad_url_is_refused_and_not_repeated(given):
    with pytest.raises(InvalidInput, match="s3://BUCKET/PREFIX") as refusal:
        parse_address(given)
    assert "hush" not in str(refusal.value)


def test_keys_leave_the_environment():
    environment = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b\n", "AWS_REGION": "c"}
    assert take_keys(environment) == {"access_key_id": "a", "secret_access_key": "b"}
    assert environment == {"AWS_REGION": "c"}


@pytest.mark.parametrize("given", [{}, {"AWS_ACCESS_KEY_ID": "a"}, {"AWS_PROFILE": "a"}])
def test_keys_are_required(given):
    with pytest.raises(InvalidInput, match="needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"):
        take_keys(given)
