"""Files of class names, as people write them."""

import pytest

from opwright import OpwrightError
from opwright.files.labels import labels_text, read_labels

PETS = ("café", "dog, old", "owl")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffcafé\r\ndog, old \r\nowl\r\n\r\n",
        'café\n"dog, old"\nowl',
        "0 café\n1 dog, old\n2 owl",
        "0;café\n1;dog, old\n2;owl",
        '0,"café"\n1,"dog, old"\n2,"owl"',
        '"0","café"\n"1","dog, old"\n"2","owl"',
        "2\towl\n0\tcafé\n1\tdog, old",
        "sep=;\r\n0;café;\r\n;;\r\n1;dog, old;\r\n2;owl;",
        "0. café\n1. dog, old\n2. owl",
        "0 - café\n1 - dog, old\n2 - owl",
        "0: 'café',\n1: 'dog, old',\n2: 'owl'",
        'index,mid,display_name\n0,/m/a,café\n1,/m/b,"dog, old"\n2,/m/c,owl',
        "Label;ID\ncafé;0\ndog, old;1\nowl;2\n;\n",
        "{0: 'café',\n 1: \"dog, old\",\n 2: 'owl'}",
        '{"0": ["n01", "café"], "1": ["n02", "dog, old"], "2": ["n03", "owl"]}',
        '["café", "dog, old", "owl"]',
        '{"architectures": [], "id2label": {"0": "caf\\u00e9", "2": "owl", "1": "dog, old"}}',
    ],
)
def test_every_form_gives_the_same_names(text):
    assert read_labels(text) == PETS


@pytest.mark.parametrize(
    "text",
    [
        "10 pence\n20 pence",
        "0\n1",
        "1 star\n2 stars\n3 stars\n4 stars\n5 stars",
        "0 to 9\n10 to 19\n20 or more",
        "0-2\n3-9",
        "1,000 yen\n2,000 yen",
        "1:00\n2:00",
        "0:00 night\n6:00 morning",
        "1 day\n7 week\n30 month",
        "1.5 volts\n2.5 amps",
        "[PAD]\n[UNK]\n'\n\"",
        "tench, Tinca tinca\ngoldfish, Carassius auratus",
    ],
)
def test_numbers_and_marks_that_belong_to_the_names_stay(text):
    assert read_labels(text) == tuple(text.split("\n"))


def test_a_class_that_is_left_out_has_no_name():
    assert read_labels("0  cat\n1  dog\n3  owl") == ("cat", "dog", "", "owl")


def test_what_cannot_be_read_says_why():
    with pytest.raises(OpwrightError, match="a list of names"):
        read_labels('{"cat": 0.5}')
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        with pytest.raises(OpwrightError, match="save it as UTF-8"):
            labels_text("café".encode(encoding), "labels.txt")
