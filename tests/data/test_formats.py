"""Each tool's way of writing a cat and a dog in a 200 x 100 picture, and what is refused."""

import base64
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_iod.data.reading import read_corpus
from tests.support.datasets import (
    CAT,
    DOG,
    IMAGE,
    coco_document,
    labelme_document,
    lay_out,
    objects,
    refusal,
    voc_xml,
    yolo_text,
)

YOLO, NAMES = yolo_text(), "names: [cat, dog]"
CAT_ROW, DOG_ROW = YOLO.splitlines()
ON_END = ("cat", 25, 5, 30, 40)  # the cat, before a quarter turn
HEIC = b"\0\0\0\x18ftypheic" + bytes(20)


def yolo(rows, **files):
    return {"a.txt": rows, "data.yaml": NAMES} | files


def listed(names, rows=YOLO):
    return {"a.txt": rows, "classes.txt": names}


def labelme(*shapes):
    keys = ("label", "shape_type", "points", "group_id")
    shapes = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return {"a.json": labelme_document() | {"shapes": shapes}}


def region(box, **labels):
    _, x, y, w, h = box
    size = {"original_width": 200, "original_height": 100}
    return {"x": x / 2, "y": y, "width": w / 2, "height": h, "rotation": 0} | size | labels


def json_min(address="/data/upload/1/0a1b2c3d-a.jpg", boxes=(CAT, DOG), task=1):
    regions = [region(box, rectanglelabels=[box[0]]) for box in boxes]
    return {"id": task, "annotation_id": 1, "photo": address, "label": regions}


def rotated_coco(box, degrees):
    document = coco_document([("a", (200, 100), [box, DOG])])
    document["annotations"][0]["attributes"] = {"occluded": False, "rotation": degrees}
    return document


def rotated_voc(box, degrees):
    value = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    return voc_xml([box, DOG]).replace("</bndbox>", f"</bndbox><attributes>{value}</attributes>", 1)


def robndbox(box, degrees):
    name, x, y, w, h = box
    values = {"cx": x + w / 2, "cy": y + h / 2, "w": w, "h": h, "angle": math.radians(degrees)}
    inside = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
    turned = f"<object><name>{name}</name><robndbox>{inside}</robndbox></object>"
    return voc_xml([DOG]).replace("</size>", f"</size>{turned}")


APPLE = [
    {"label": n, "coordinates": {"x": x + w / 2, "y": y + h / 2, "width": w, "height": h}}
    for n, x, y, w, h in (CAT, DOG)
]
READ = {
    "LabelMe's shapes": labelme(
        ("cat", "polygon", [[20, 10], [30, 20], [25, 15]], 1),
        ("dog", "rotation", [[130, 40], [160, 65], [130, 90], [100, 65]], 1),
        ("cat", None, [[50, 30], [60, 40], [55, 35]], 1),
        ("nose", "point", [[30, 30]]),
    ),
    "LabelMe, renamed": {"a.json": labelme_document(filename="..\\old\\IMG_1.png")},
    "Apple's CreateML": {"x.json": [{"imagefilename": "a.jpg", "annotation": APPLE}]},
    "JSON-MIN, annotated twice": {"x.json": [json_min(boxes=[DOG]), json_min()]},
    "JSON-MIN, labels apart": {
        "x.json": [
            {"id": 1, "image": "b.jpg"},
            {
                "id": 2,
                "image": "a.jpg",
                "box": [region(CAT), region(DOG)],
                "label": [region(box, labels=[box[0]]) for box in (DOG, CAT)],
            },
        ]
    },
    "makesense.ai": {
        "x.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,"
        "image_height\ncat,20,10,40,30,a.jpg,200,100\ndog,100,40,60,50,a.jpg,200,100"
    },
    "makesense.ai, no header": {
        "x.csv": "cat,20,10,40,30,a.jpg,200,100\ndog,100,40,60,50,a.jpg,200,100"
    },
    "RetinaNet's CSV": {"x.csv": "a.jpg,20,10,60,40,cat\na.jpg,100,40,160,90,dog"},
    "a spreadsheet's CSV": {
        "x.csv": "\ufeffMy pets\r\n\r\nFile name;Label;X min;Y min;X max;Y max\r\n"
        "a.jpg;cat;20,0;10;60;40\r\n;;;;;\r\na.jpg;dog;100;40;160;90\r\n"
    },
    "DOTA": {
        "labelTxt/a.txt": "imagesource:GoogleEarth\ngsd:null\n20 10 60 10 60 40 20 40 cat 0\n"
        "130 40 160 65 130 90 100 65 dog"
    },
    "commas": yolo(YOLO.replace(" ", ",")),
    "commas and spaces": yolo(YOLO.replace(" ", ", ")),
    "decimal commas": yolo(YOLO.replace(".", ",")),
    "semicolons": yolo(YOLO.replace(".", ",").replace(" ", ";")),
    "a sixth column": yolo(f"{CAT_ROW} 0.9\n{DOG_ROW} 12"),
    "a confidence and a track id": yolo(f"{CAT_ROW} 0.9 1\n{DOG_ROW} 0.8 2"),
    "a track id and a confidence": yolo(f"{CAT_ROW} 1 0.9\n{DOG_ROW} 2 0.8"),
    "numbered names": listed("1: dog\n\n0: cat\n"),
    "names with a gap in their ids": listed("0 cat\n7 dog", YOLO.replace("\n1", "\n7")),
    "a typo in classes.txt": yolo(YOLO) | {"classes.txt": "cta\nDogs\neel\n\n"},
}


@pytest.mark.parametrize("case", READ)
def test_a_cat_and_a_dog_are_read(tmp_path, case):
    assert objects(lay_out(tmp_path, {"a.jpg": IMAGE} | READ[case])) == [CAT, DOG]


@pytest.mark.parametrize(
    ("file", "write"), [("x.json", rotated_coco), ("a.xml", rotated_voc), ("a.xml", robndbox)]
)
@given(degrees=st.floats(-360, 360))
def test_a_rotated_box_becomes_its_bounds(tmp_path_factory, file, write, degrees):
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    corners = [complex(x, y) * turn + complex(40, 25) for x in (-15, 15) for y in (-20, 20)]
    xs, ys = sorted(c.real for c in corners), sorted(c.imag for c in corners)
    folder = lay_out(tmp_path_factory.mktemp("r"), {"a.jpg": IMAGE, file: write(ON_END, degrees)})
    cat, dog = objects(folder)
    assert cat[1:] == pytest.approx((xs[0], ys[0], xs[-1] - xs[0], ys[-1] - ys[0]), abs=1e-3)
    assert dog == DOG


def test_a_labelme_circle_becomes_its_bounds(tmp_path):
    lay_out(tmp_path, {"a.jpg": IMAGE} | labelme(("ball", "circle", [[50, 50], [53, 54]])))
    assert objects(tmp_path) == [("ball", 45, 45, 10, 10)]


def test_a_triangle_at_the_edge_among_polygons(tmp_path):
    rows = "0 0.1 0.1 0.3 0.1 0.2 0.4\n1 0.5 0.4 0.8 0.4 0.6 1"
    assert objects(lay_out(tmp_path, {"a.jpg": IMAGE} | yolo(rows))) == [CAT, (*DOG[:4], 60)]


def test_names_may_begin_with_a_number(tmp_path):
    lay_out(tmp_path, {"a.jpg": IMAGE} | listed("30 km/h\n50 km/h"))
    assert read_corpus(tmp_path).classes == ["30 km/h", "50 km/h"]


def test_a_box_with_two_labels_is_read_for_each(tmp_path):
    value = region(CAT, rectanglelabels=["cat", "pet"])
    result = {"type": "rectanglelabels", "original_width": 200, "original_height": 100}
    task = {"data": {"image": "a.jpg"}, "annotations": [{"result": [result | {"value": value}]}]}
    lay_out(tmp_path, {"a.jpg": IMAGE, "x.json": [task]})
    assert objects(tmp_path) == [CAT, ("pet", *CAT[1:])]
    assert read_corpus(tmp_path).notes == {"boxes with several labels, read once for each": 1}


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/1/0a1b2c3d-été_1.jpg",
        "/data/local-files/?d=pets/%C3%A9t%C3%A9%20(1).jpg",
        "https://example.org/pets/%C3%A9t%C3%A9%20(1).jpg?Signature=a/b.c&Expires=1",
        "s3://pets/été (1).jpg",
        "/tasks/1/resolve/?fileuri="
        + base64.urlsafe_b64encode("s3://x/été (1).jpg".encode()).decode(),
    ],
)
def test_label_studio_addresses(tmp_path, address):
    lay_out(tmp_path, {"été (1).jpg": IMAGE, "x.json": [json_min(address)]})
    assert objects(tmp_path) == [CAT, DOG]


@pytest.mark.parametrize("stem", ["%C3%A9t%C3%A9%20(1)", "0a1b2c3d-été_1", "0a1b2c3d__été%20(1)"])
def test_a_label_file_named_as_its_image_was_uploaded(tmp_path, stem):
    files = {"images/été (1).jpg": IMAGE, f"labels/{stem}.txt": YOLO, "data.yaml": NAMES}
    assert objects(lay_out(tmp_path, files)) == [CAT, DOG]


PICTURE = {"a.jpg": IMAGE}
REFUSED = [
    (PICTURE | yolo(YOLO) | {"classes.txt": "dog\ncat"}, "classes.txt and", "data.yaml order"),
    (PICTURE | yolo(YOLO) | {"classes.txt": "dogs\ncats"}, "classes.txt and", "differently"),
    (PICTURE | yolo(YOLO) | {"x/obj.names": "eel\ncat\ndog"}, "obj.names and", "differently"),
    (PICTURE | listed("cat\ndog") | {"obj.names": "dog\ncat"}, "obj.names and", "differently"),
    (PICTURE | listed("cat\n\ndog"), "classes.txt, line 2", "blank line"),
    (PICTURE | listed("1 cat\n2 dog"), "classes.txt", "start at 0"),
    (PICTURE | {"label_2/a.txt": "Car" + " 1.0" * 14, "calib/a.txt": "P0: 1"}, "a.txt", "KITTI"),
    (PICTURE | yolo("20,10,40,30,1,4,0,0,"), "a.txt", "VisDrone"),
    (PICTURE | {"gt/gt.txt": "1,1,20,10,40,30,1,1,1"}, "gt.txt", "MOT"),
    (PICTURE | {"via.json": {"a.jpg": {"regions": []}}}, "via.json", "Not in a format"),
    (PICTURE | {"pets.tfrecord": b"\0"}, "pets.tfrecord", "Not in a format"),
    ({"pets.zip": b"PK"}, "pets.zip", "unpack"),
    ({"images.tar": b"", "a.xml": voc_xml()}, "images.tar", "unpack"),
    ({"a.HEIC": HEIC} | yolo(YOLO), "a.HEIC", "convert it to JPEG"),
    ({"a.heic": HEIC, "b.jpg": IMAGE, "x.json": coco_document()}, "a.heic", "convert it to JPEG"),
    ({"a.jpg": HEIC, "a.xml": voc_xml()}, "a.jpg", "HEIC"),
    (PICTURE | yolo(YOLO) | {"data.yaml": b"names: [caf\xe9]"}, "data.yaml", "not UTF-8"),
    (PICTURE | yolo(YOLO.encode("utf-16")), "a.txt", "not UTF-8"),
    (PICTURE | {"a.xml": voc_xml().replace("cat", "é").encode("cp1252")}, "a.xml", "not UTF-8"),
    (PICTURE | {"x.csv": b"a.jpg,1,1,9,9,caf\xe9"}, "x.csv", "not UTF-8"),
    (PICTURE | {"x.csv": "a.jpg,1,1,9,9,cat\na.jpg,1,5,1,9,9,cat"}, "x.csv, line 2", "7 values"),
    (PICTURE | labelme(("cat", "blob", [[1, 1], [9, 9]])), "a.json, shapes[0]", "'blob'"),
    (
        PICTURE | {"x.json": [json_min(f"/upload/{str(i) * 8}-a.jpg", task=i) for i in (1, 2)]},
        "x.json, task 2",
        "could be the upload",
    ),
]


@pytest.mark.parametrize(("files", "file", "cause"), REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, files, file, cause):
    message = refusal(lay_out(tmp_path, files))
    assert file in message
    assert cause in message


@pytest.mark.parametrize(("suffix", "content"), [("txt", YOLO), ("xml", voc_xml())])
def test_labels_with_no_images_get_one_line(tmp_path, suffix, content):
    message = refusal(lay_out(tmp_path, {f"{i}.{suffix}": content for i in range(9)}))
    assert f"0.{suffix}: found labels, but no image" in message
    assert "\n" not in message
