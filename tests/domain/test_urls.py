import msgspec
import pytest

from moorage.domain.storage.images import Image
from moorage.domain.storage.urls import is_masked, mask_stored, masked


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("https://a.example/d.img?sig=1&b=?", "https://a.example/d.img?***"),
        ("https://me:p@ss@a.example:8443/d.img", "https://***@a.example:8443/d.img"),
        ("http://a.example?to=me@b.example", "http://a.example?***"),
        ("https://a.example/v@2/d.img", "https://a.example/v@2/d.img"),
        ("/srv/what?.img", "/srv/what?.img"),
    ],
)
def test_only_the_query_and_the_login_of_a_url_are_masked(source, shown):
    assert masked(source) == masked(shown) == shown
    assert not is_masked(source)
    assert is_masked(shown) == (shown != source)


def image(source):
    return Image(name="a", source=source, sha256="0" * 64, format="raw", size_mib=1)


def test_login_of_a_stored_image_is_masked():
    stored = msgspec.json.encode(image("http://me:p@ss@a.example/v@2"))

    assert mask_stored(stored) == msgspec.json.encode(image("http://***@a.example/v@2"))


def test_stored_queries_are_masked_and_other_text_is_left():
    def message(url):
        return {
            "image": msgspec.to_builtins(image(url)),
            "problem": f"cannot fetch the image a from {url}: HTTP 403. Why? Ask",
            "cut short": f"disk a: cannot fetch the image a from {url}",
            "plain": "cannot fetch the image b from http://a.example/b: what? no",
            "labels": {"source": "https://wiki.example/?page=1"},
        }

    stored = msgspec.json.encode(message('https://a.example:80/d?sig="é\\'))

    assert msgspec.json.decode(mask_stored(stored)) == message("https://a.example:80/d?***")


def test_labels_with_the_keys_of_an_image_are_left():
    fields = msgspec.to_builtins(image("https://git@git.example/tree?ref=main"))
    labels = msgspec.json.encode({key: str(value) for key, value in fields.items()})

    assert mask_stored(labels) == labels
