"""What exports of CVAT, Ultralytics, Roboflow and labelme declare."""

import json

import pytest

from tests.tracks.detection import test_layouts
from tests.tracks.detection.test_layouts import BOX, YOLO, boxes, coco, prepared, voc
from tracks.core.errors import TaskError
from tracks.detection.boxes import read_references

download = test_layouts.download
SIX = {f"images/{n}.png": None for n in range(6)} | {f"labels/{n}.txt": YOLO for n in range(6)}
NAMES = "names: [cyst]\n"


def with_second(**keys):
    document = json.loads(coco())
    document["annotations"].append(document["annotations"][0] | {"bbox": [50, 5, 9, 9]} | keys)
    return json.dumps(document)


@pytest.mark.parametrize(
    ("document", "options", "flags"),
    [
        (coco(iscrowd=1), {}, [""]),
        (with_second(iscrowd=1, attributes={"occluded": False}), {}, ["", ""]),
        (with_second(iscrowd=1), {}, ["", "crowd"]),
        (with_second(iscrowd=1), {"iscrowd": "object"}, ["", ""]),
    ],
)
def test_cvats_painted_masks_are_objects_and_cocos_crowds_are_not(
    download, document, options, flags
):
    result = prepared("coco", download({"a.json": document, "a.png": None}), **options)
    assert [box.ignore for box in read_references(result.task.cases()[0])] == flags
    assert len(result.notes) == (not options)


def test_crowds_alone_make_no_task(download):
    with pytest.raises(TaskError, match="anything to find"):
        prepared("coco", download({"a.json": coco(iscrowd=1), "a.png": None}), iscrowd="crowd")


def test_a_folder_made_earlier_with_nothing_to_find_is_warned_of(track, make_task):
    crowd = dict(zip(("class", "x1", "y1", "x2", "y2"), ("a", *BOX[1:]), strict=True), crowd=True)
    assert "empty submission scores 1" in track.cautions(make_task({"c": [crowd]}))[0]


def test_a_turned_box_is_read_where_it_lies(download):
    source = download({"a.json": coco(attributes={"rotation": 90.0}), "a.png": None})
    assert boxes(prepared("coco", source))["a.png"] == [pytest.approx(("cyst", 0, 30, 40, 50))]


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": NAMES + "test: test.txt", "test.txt": "./images/1.png\r\nimages/4.png\n\n"},
        {
            "data.yaml": NAMES + "path: /mnt/x\ntest: lists/b.txt",
            "lists/b.txt": "/mnt/x/images/1.png\nC:\\x\\images\\4.png",
        },
        {
            "data.yaml": NAMES + "Test: [a.txt, b.txt]",
            "a.txt": "1.png",
            "b.txt": "4.png",
            "test.txt": "2.png",
        },
        {
            "data.yaml": NAMES,
            "autosplit_test.txt": "./images/1.png\n./images/4.png",
            "autosplit_val.txt": "",
        },
        {
            "obj.names": "cyst",
            "Test.txt": "data/images/1.png\ndata/images/4.png",
            "train.txt": "0\nabsent.png",
        },
    ],
)
def test_only_the_images_of_a_test_list_are_scored(download, files):
    assert sorted(boxes(prepared("yolo", download(SIX | files)))) == [
        "images/1.png",
        "images/4.png",
    ]


def test_the_settings_overrule_the_folders_names(download):
    files = {"data.yaml": NAMES + "train: ../test/images\ntest: ../holdout/images"}
    for folder in ("test", "holdout"):
        files |= {f"{folder}/images/a.png": None, f"{folder}/labels/a.txt": YOLO}
    assert list(boxes(prepared("yolo", download(files)))) == ["holdout/images/a.png"]


@pytest.mark.parametrize(
    ("listing", "cause"),
    [({}, "test split, which is missing"), ({"test.txt": "9.png"}, r"'9\.png', which is missing")],
)
def test_a_test_list_that_cannot_be_followed_is_refused(download, listing, cause):
    with pytest.raises(TaskError, match=cause):
        prepared("yolo", download(SIX | {"data.yaml": NAMES + "test: test.txt"} | listing))


def test_an_empty_test_list_does_not_pass_without_a_word(download):
    result = prepared("yolo", download(SIX | {"data.yaml": NAMES, "test.txt": ""}))
    assert result.notes == ("The download names a test split, but no image is in it.",)


def test_roboflows_files_give_the_splits_and_no_parent_class(download):
    document = json.loads(coco())
    document["categories"][0]["supercategory"] = "lesions"
    document["categories"] += [
        {"id": 1, "name": "lesions", "supercategory": "none"},
        {"id": 2, "name": "_background_", "supercategory": None},
        {"id": 3, "name": "mass", "supercategory": "lesions"},
    ]
    files = {}
    for split in ("train", "valid", "test"):
        files |= {f"{split}/a.png": None, f"{split}/_annotations.coco.json": json.dumps(document)}
    result = prepared("coco", download(files))
    assert (boxes(result), result.task.spec.classes) == ({"test/a.png": [BOX]}, ("cyst", "mass"))


def test_yolos_background_keeps_its_number_but_is_no_class(download):
    files = {"a.png": None, "a.txt": f"1{YOLO[1:]}", "classes.txt": "_background_\ncyst"}
    result = prepared("yolo", download(files))
    assert (boxes(result), result.task.spec.classes) == ({"a.png": [BOX]}, ("cyst",))


@pytest.mark.parametrize(
    ("layout", "files"),
    [("voc", {"a.dcm.xml": voc(BOX)}), ("yolo", {"a.dcm.txt": YOLO, "classes.txt": "cyst"})],
)
def test_a_name_may_hold_another_ending(download, layout, files):
    assert boxes(prepared(layout, download(files | {"a.dcm.png": None}))) == {"a.dcm.png": [BOX]}


def test_the_folder_of_the_images_can_be_named(download):
    source = download({"a.xml": voc(BOX), "raw/a.png": None, "drawn/a.png": None})
    with pytest.raises(TaskError, match="--set images="):
        prepared("voc", source)
    assert list(boxes(prepared("voc", source, images="raw"))) == ["raw/a.png"]


def test_many_images_of_one_name_keep_their_own_boxes(download):
    files = {"classes.txt": "cyst"}
    for n in range(12):
        files |= {f"images/p{n}/a.png": None, f"labels/p{n}/a.txt": f"0 {0.2 + n / 100} .5 .2 .5"}
    found = boxes(prepared("yolo", download(files)))
    assert [found[f"images/p{n}/a.png"][0][1] for n in range(12)] == list(range(10, 22))


def test_a_bad_label_file_is_left_out_and_never_taken_as_normal(download):
    source = download(SIX | {"labels/2.txt": "0 20 40 20 40", "classes.txt": "cyst"})
    result = prepared("yolo", source, incomplete="skip", unlabelled="normal")
    assert (len(boxes(result)), list(result.left_out)) == (5, ["images/2.png"])
