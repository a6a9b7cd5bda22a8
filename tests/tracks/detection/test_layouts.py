import json

import numpy as np
import pytest
from PIL import Image

from tests.support.needs import sample
from tracks.catalog.definitions import Definition, find_definition
from tracks.catalog.prepare import prepare
from tracks.core.dataset import Request
from tracks.core.errors import TaskError
from tracks.detection.boxes import read_references

BOX = ("cyst", 10, 20, 30, 60)
YOLO = "0 0.2 0.5 0.2 0.5"
CSV = "image_id,class_name,rad_id,x_min,y_min,x_max,y_max\n"


def voc(*boxes, width=100, extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2 in boxes
    )
    size = f"<size><width>{width}</width><height>80</height></size>"
    return f'<?xml version="1.0" encoding="utf-8"?><annotation>{size}{objects}</annotation>'


def coco(level="", name="cyst", **changes):
    box = {"id": 0, "image_id": 0, f"category_id{level}": 0, "bbox": [10, 20, 20, 40]} | changes
    images = [{"id": 0, "file_name": "a.png", "width": 100, "height": 80}]
    categories = [{"id": 0, "name": name}]
    return json.dumps({"images": images, "annotations": [box], f"categories{level}": categories})


@pytest.fixture
def download(tmp_path):
    """Write files by name; None stands for a 100×80 image."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                Image.new("L", (100, 80), 90).save(path)
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "in"

    return write


def prepared(layout, source, labels=(), **options):
    definition = Definition(
        id="x", track="detection", layout=layout, labels=labels, options=options
    )
    return prepare(definition, source, source.parent / "task")


def boxes(result):
    """The references by the name of each image in the download."""
    task = result.task
    names = json.loads((task.private / "sources.json").read_text())["cases"]
    return {names[case.id]: [box[:5] for box in read_references(case)] for case in task.cases()}


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        ("voc", {"Annotations/a.xml": voc(BOX)}),
        ("voc", {"A.XML": voc(BOX).encode("utf-16"), "__MACOSX/._a.xml": "?", "._a.png": "?"}),
        ("yolo", {"labels/a.txt": YOLO, "data.yaml": "names: [cyst]", "README.txt": "Hello"}),
        ("yolo", {"a.txt": f"\ufeff{YOLO}\r\n\r\n", "data.yaml": "names:\n  0: cyst"}),
        ("yolo", {"a.txt": "0 .1 .25 .3 .25 .2 .75", "classes.txt": "cyst\n"}),
        ("yolo", {"a.txt": YOLO.replace(".", ","), "obj.names": "cyst"}),
        ("coco", {"annotations/all.json": coco()}),
        ("vindr", {"train.csv": CSV + "a,cyst,R1,10,20,30,60\na,No finding,R2,,,,"}),
        ("vindr", {"test.csv": CSV.replace(",", ";").upper() + "A.png;cyst;;10,0;20;30;60"}),
    ],
)
def test_every_layout_gives_the_same_box(download, layout, files):
    result = prepared(layout, download(files | {"images/a.png": None}))
    assert boxes(result) == {"images/a.png": [BOX]}
    assert result.task.spec.classes == ("cyst",)


@pytest.mark.parametrize(
    ("layout", "files", "message"),
    [
        ("voc", {"a.xml": voc(BOX), "b.xml": voc(BOX)}, r"b\.xml .* missing"),
        ("voc", {"a.xml": voc(BOX), "b.png": None}, r"b\.png has no annotation"),
        ("voc", {"a.xml": voc(BOX), "ImageSets/Main/val.txt": "a\nb"}, r"val\.txt .*'b'"),
        ("voc", {"a.xml": voc(BOX)[:-20]}, r"a\.xml is not valid XML"),
        ("voc", {"a.xml": '<!DOCTYPE a [<!ENTITY e "e">]><a>&e;</a>'}, "not valid XML"),
        ("voc", {"a.xml": voc(BOX, width=200)}, r"a\.xml is for an image of 200×80"),
        ("voc", {"a.xml": voc(("cyst", 30, 20, 10, 60))}, "ends before it begins"),
        ("voc", {"a.xml": voc(("cyst", 0.1, 0.2, 0.3, 0.6))}, "or its units"),
        ("voc", {"a.xml": voc(BOX), "a.png": b"\x89PNG"}, r"image .*a\.png"),
        ("voc", {"a.xml": voc(BOX), "a.jpg": None}, "could mean"),
        ("voc", {"a.xml": voc(BOX), "copy/a.xml": voc(BOX)}, "both"),
        ("yolo", {"a.txt": YOLO}, "--labels"),
        ("yolo", {"a.txt": "0 20 40 20 40", "classes.txt": "x"}, r"a\.txt, line 1: .* fractions"),
        ("yolo", {"a.txt": f"{YOLO} 0.9", "classes.txt": "x"}, r"a\.txt, line 1: not"),
        ("yolo", {"a.txt": f"\n3{YOLO[1:]}", "classes.txt": "x"}, "line 2: the class 3"),
        ("yolo", {"a.txt": YOLO, "classes.txt": "x", "d.yaml": "names: [y]"}, "differently"),
        ("coco", {"a.json": coco(), "b.json": coco()}, "--set annotations="),
        ("coco", {"a.json": coco(image_id=7)}, "unlisted id 7"),
        ("coco", {"a.json": coco(bbox=[10, 20, 200, 40])}, "does not fit"),
        ("coco", {"a.json": coco(name=None)}, "has no name"),
        ("yolo", {"a.txt": YOLO, "d.yaml": "names: ['']"}, "without a name"),
        ("coco", {"a.json": "[]"}, r"a\.json is not in COCO's format"),
        ("vindr", {"test.csv": CSV + "a,cyst,R1,10,20,,60"}, "line 2, x_max"),
        ("vindr", {"test.csv": CSV + 'a,cyst,R1,"1,000",20,30,60'}, "not a plain number"),
        ("automedbench", {"public/c/image.png": None, "private/c/x": ""}, r"c/boxes\.json is miss"),
        (
            "yolo",
            {"a.txt": "0" + " 0.5" * 8, "d.yaml": "names: [a]\nkpt_shape: [2, 2]"},
            "key points",
        ),
    ],
)
def test_a_wrong_download_is_named_and_leaves_nothing(download, tmp_path, layout, files, message):
    with pytest.raises(TaskError, match=message):
        prepared(layout, download({"a.png": None} | files))
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_partial_download_can_be_used_knowingly(download):
    source = download({"a.xml": voc(BOX), "b.xml": voc(BOX), "a.png": None, "c.png": None})
    result = prepared("voc", source, incomplete="skip", unlabelled="normal")
    assert boxes(result) == {"a.png": [BOX], "c.png": []}
    assert len(result.notes) == 2


def test_labels_choose_and_rename_classes(download):
    marks = [BOX, ("Mass", 1, 1, 5, 5), ("text", 1, 1, 5, 5), ("cyst", 7, 7, 7, 7)]
    source = download({"a.xml": voc(*marks), "a.png": None})
    with pytest.raises(TaskError, match="no class 'cist'"):
        prepared("voc", source, ("cist",))
    result = prepared("voc", source, ("CYST=lesion", "mass=lesion"))
    assert [box[0] for box in boxes(result)["a.png"]] == ["lesion", "lesion"]
    assert "'text'" in result.notes[0] and "without area" in result.notes[1]


def test_spellings_of_one_name_are_one_class(download):
    names = ("Édema", "e\u0301dema.", "\uff25\u0301DEMA", "\x1b[32mÉdema\x1b[0m")
    table = CSV + "".join(f"a,{name},R{n},10,20,30,60\n" for n, name in enumerate(names))
    result = prepared("vindr", download({"test.csv": table, "a.png": None}))
    assert len(result.task.spec.classes) == len(boxes(result)["a.png"]) == 1


def test_voc_keeps_difficult_and_can_count_from_one(download):
    both = voc(BOX, BOX, extra="<difficult>1</difficult>").replace(">1</diff", ">0</diff", 1)
    source = download({"a.xml": both, "a.png": None})
    _, box = read_references(prepared("voc", source, one_based=True).task.cases()[0])
    assert (box[1:5], box.ignore) == ((9, 19, 30, 60), "difficult")


def test_only_a_test_split_is_scored_and_names_may_repeat(download):
    files = {"data.yaml": "names: [cyst]", "results.png": None}
    for split, line in (("train", ""), ("test", YOLO)):
        files |= {f"images/{split}/a.png": None, f"labels/{split}/a.txt": line}
    assert boxes(prepared("yolo", download(files))) == {"images/test/a.png": [BOX]}


@pytest.mark.parametrize(("exif", "size"), [("upright", (80, 100)), ("stored", (100, 80))])
def test_a_turned_image_needs_a_decision(download, exif, size):
    source = download({"a.xml": voc(BOX, width=0)})
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.new("L", (100, 80)).save(source / "a.jpg", exif=tags)
    with pytest.raises(TaskError, match="exif=upright"):
        prepared("voc", source)
    with Image.open(prepared("voc", source, exif=exif).task.public / "case_001/image.png") as image:
        assert (image.size, dict(image.getexif())) == (size, {})


READERS = "a,Mass,R1,10,20,30,60\na,Mass,R2,13,23,33,63\na,Mass,R3,7,17,27,57\n"


def test_three_readers_boxes_become_one_lesion(download, submit):
    result = prepared("vindr", download({"train.csv": CSV + READERS, "train/a.png": None}))
    assert boxes(result) == {"train/a.png": [("Mass", *BOX[1:])]}
    assert submit(result.task, {"case_001": [("Mass", 10, 20, 30, 60)]}).task_score == 1


@pytest.mark.parametrize(("options", "count"), [({}, 3), ({"min_readers": 2}, 1)])
def test_one_readers_two_lesions_and_other_classes_stay_apart(download, options, count):
    table = CSV + READERS + "a,Mass,R1,17,27,37,67\na,Edema,R2,10,20,30,60"
    source = download({"train.csv": table, "train/a.png": None})
    assert len(boxes(prepared("vindr", source, **options))["train/a.png"]) == count


def test_the_papers_vindr_has_eight_positives_of_one_class(download, tmp_path):
    rows = [f"p{n},{name},10,20,30,60" for n in range(9) for name in ("Mass", "Opacity")]
    rows += [f"n{n},No finding,,,," for n in range(5)]
    files = {f"test/{row.split(',')[0]}.png": None for row in rows}
    files["annotations/annotations_test.csv"] = CSV.replace("rad_id,", "") + "\n".join(rows)
    files["annotations/annotations_train.csv"] = CSV + READERS
    result = prepare(find_definition("vindr-cxr"), download(files), tmp_path / "task")
    assert sorted(boxes(result).values()) == [[]] * 2 + [[("abnormality", *BOX[1:])]] * 8
    assert result.task.spec.restricted


@pytest.mark.parametrize(
    ("case", "name", "count"), [("VINDR_1", "abnormality", 1), ("B1", "RBC", 2)]
)
def test_staged_boxes_are_merged_for_vindr_alone(download, case, name, count):
    marks = [{"class": name, "x1": x, "y1": 20, "x2": x + 20, "y2": 60} for x in (9, 11)]
    document = json.dumps({"image_id": "secret", "width": 100, "height": 80, "boxes": marks})
    source = download({f"public/{case}/image.png": None, f"private/{case}/boxes.json": document})
    assert [len(found) for found in boxes(prepared("automedbench", source)).values()] == [count]


def test_dentex_reads_the_level_of_diagnoses(download, tmp_path):
    files = {"quadrant/xrays/a.png": None, "quadrant/train_quadrant.json": coco()}
    files["disease/train_quadrant_enumeration_disease.json"] = coco("_3", "Deep Caries")
    source = download(files | {"disease/xrays/a.png": None})
    result = prepare(find_definition("dentex"), source, tmp_path / "task")
    assert boxes(result) == {"disease/xrays/a.png": [("Deep Caries", *BOX[1:])]}


def test_grazpedwri_has_patients_and_deep_images(download, track, tmp_path):
    stem, definition = "0001_1297860395_01_WRI-L1_M014", find_definition("grazpedwri-dx")
    source = download({f"yolov5/labels/{stem}.txt": f"3{YOLO[1:]}", f"part1/{stem}.png": None})
    Image.fromarray(np.arange(8000, dtype=np.uint16).reshape(80, 100)).save(
        source / f"part1/{stem}.png"
    )
    result = prepare(definition, source, tmp_path / "task")
    assert list(boxes(result).values()) == [[("fracture", *BOX[1:])]]
    request = Request(source, labels=definition.labels, options=definition.options)
    assert track.layouts()["yolo"](request).samples[0].patient == "0001"


def test_every_box_of_bccd_is_read(tmp_path):
    definition = find_definition("bccd").model_copy(update={"aside": 0})
    found = boxes(prepare(definition, sample("data/bccd"), tmp_path / "task"))
    assert (len(found), sum(map(len, found.values()))) == (30, 430)
    assert found["JPEGImages/BloodImage_00000.jpg"][0] == ("WBC", 260, 177, 491, 376)


def test_the_order_of_brain_tumour_cases_hides_their_class(tmp_path):
    definition = find_definition("brain-tumor").model_copy(update={"aside": 0})
    found = boxes(prepare(definition, sample("data/brain_tumor_boxes"), tmp_path / "task"))
    folders = [name[0] for name in found]
    assert len(folders) == 30 and folders != sorted(folders)
    (box,) = found["1/1.jpg"]
    assert box == pytest.approx(("meningioma", 266.24, 176.64, 378.88, 253.44))
