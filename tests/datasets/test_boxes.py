"""One set of labels in every format, and with every fault that labelling tools leave."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from omniflex_edge import InputError, datasets

NAMES = ("no", "nut & bolt")
SIZES = [(40, 60), (80, 50), (64, 64)]
PARTS = ["train"] * 9 + ["val", "val", "test"]


def scenes():
    """For each picture: its name, part, height and width, and boxes of whole pixels."""
    rng = np.random.default_rng(0)
    for number, part in enumerate(PARTS):
        corners = rng.integers(0, 20, (number % 3, 2)).tolist()
        boxes = [(at % 2, x, y, x + 10 + at, y + 15) for at, (x, y) in enumerate(corners)]
        yield f"p{number}", part, SIZES[number % 3], boxes


def picture(path, size, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = sum(map(ord, path.stem)) * len(path.stem)
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8")


def yolo(root):
    text(root / "data.yaml", "train: D:\\x\\train\\images\nnames:\n  0: no\n  1: nut & bolt\n")
    for name, part, (h, w), boxes in scenes():
        picture(root / part / f"images/{name}.png", (h, w))
        lines = [
            f"{k} {(a + c) / 2 / w} {(b + d) / 2 / h} {(c - a) / w} {(d - b) / h}\n"
            for k, a, b, c, d in boxes
        ]
        text(root / part / f"labels/{name}.txt", "".join(lines))


def darknet(root):
    """Outlines, beside their pictures, with lists of another computer's paths."""
    text(root / "obj.names", "\n".join(NAMES))
    for name, part, (h, w), boxes in scenes():
        picture(root / f"obj/{name}.png", (h, w))
        lines = [f"{k} {a / w} {d / h} {c / w} {d / h} {a / w} {b / h}" for k, a, b, c, d in boxes]
        text(root / f"obj/{name}.txt", "\r\n".join(lines))
        with (root / f"{part}.txt").open("a") as stream:
            stream.write(f"C:\\Users\\ann\\obj\\{name}.png\n")


def xml(size, boxes):
    objects = "".join(
        f"<object><name>{NAMES[k].replace('&', '&amp;')}</name><bndbox><xmin>{a}</xmin>"
        f"<ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for k, a, b, c, d in boxes
    )
    stated = "<size><height>{}</height><width>{}</width></size>".format(*size)
    return f"<annotation><filename>old.jpg</filename>{stated}{objects}</annotation>"


def voc(root):
    (root / "ImageSets/Main").mkdir(parents=True)
    for name, part, size, boxes in scenes():
        picture(root / f"JPEGImages/{name}.png", size)
        text(root / f"Annotations/{name}.xml", xml(size, boxes))
        for each in {part, "test" if part == "test" else "trainval"}:
            with (root / f"ImageSets/Main/{each}.txt").open("a") as stream:
                stream.write(f"{name}\n")


def voc_beside(root):
    """Labelled before the pictures were shrunk to a half."""
    for name, part, size, boxes in scenes():
        picture(root / part / f"{name}.png", size)
        doubled = [(k, *(2 * edge for edge in edges)) for k, *edges in boxes]
        text(root / part / f"{name}.xml", xml([2 * side for side in size], doubled))


def coco(root):
    categories = [
        {"id": 0, "name": "project"},
        {"id": 10, "name": NAMES[1]},
        {"id": 2, "name": "no"},
    ]
    files = {part: {"images": [], "annotations": [], "categories": categories} for part in PARTS}
    for number, (name, part, (h, w), boxes) in enumerate(scenes()):
        picture(root / f"images/{name}.png", (h, w))
        image = {"id": number, "file_name": f"/home/ann/{name}.jpg", "height": h, "width": w}
        files[part]["images"].append(image)
        files[part]["annotations"] += [
            {"image_id": number, "category_id": (2, 10)[k], "bbox": [a, b, c - a, d - b]}
            for k, a, b, c, d in boxes
        ]
    for part, content in files.items():
        text(root / f"annotations/instances_{part}2017.json", json.dumps(content))


def edge_impulse(root):
    files = {part: {} for part in PARTS}
    for name, part, size, boxes in scenes():
        picture(root / part / f"{name}.png", size)
        files[part][f"{name}.png"] = [
            {"label": NAMES[k], "x": a, "y": b, "width": c - a, "height": d - b}
            for k, a, b, c, d in boxes
        ]
    for part, content in files.items():
        text(root / part / "bounding_boxes.labels", json.dumps({"boundingBoxes": content}))


def in_pixels(found, size_of=dict((name, size) for name, _, size, _ in scenes()).get):  # noqa: B008, C402
    listed = {}
    for part, split in found.parts.items():
        for file, boxes in zip(split.files, split.boxes, strict=True):
            name = file.rpartition("/")[2].partition(".")[0]
            whole = np.round(boxes * [1, *size_of(name)[::-1] * 2], 3)
            listed[name] = part, list(map(tuple, whole.tolist()))
    return listed


@pytest.mark.parametrize("write", [yolo, darknet, voc, voc_beside, coco, edge_impulse])
def test_every_format_gives_the_same_boxes_from_a_folder_or_a_zip(write, tmp_path):
    write(tmp_path / "wrapped/set")
    zipped = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "wrapped")
    for source in (tmp_path / "wrapped/set", zipped):
        found = datasets.find_boxes(source)
        assert (found.class_names, found.faults) == (NAMES, ())
        assert in_pixels(found) == {name: (part, boxes) for name, part, _, boxes in scenes()}


def test_a_split_does_not_depend_on_the_size_and_a_part_alone_keeps_its_names(tmp_path):
    yolo(tmp_path)
    found = datasets.find_boxes(tmp_path)
    data = found.resized(found.for_training, (24, 32, 1))
    assert data.input_shape == (24, 32, 1) and data.train.files == found.for_training.train.files
    alone = datasets.find_boxes(tmp_path / "test").for_scoring(NAMES[::-1])
    assert alone.test.classes.tolist() == [1, 0] and not alone.train
    (tmp_path / "data.yaml").unlink()
    assert datasets.find_boxes(tmp_path).class_names == ("0", "1")
    assert datasets.find_boxes(tmp_path, ("a", "b", "c")).class_names == ("a", "b", "c")


def test_each_faulty_label_is_counted_and_named(tmp_path):
    yolo(tmp_path)
    lines = [
        "0 0.5 0.5 0.2 0.2",
        "0 0.5 0.5 0.2 0.2",
        "0 0.5 0.5 0 0.2",
        "1 0.9 0.5 0.4 0.2",
        "7 0.5 0.5 0.1 0.1",
        "0 30 20 10 10",
        "0 0.5 nan 0.1 0.1",
        "0 0.5",
        "1\t0,25\t0,25\t0,1\t0,1\t0,93",
    ]
    text(tmp_path / "train/labels/p0.txt", "\ufeff" + "\n".join(lines))
    text(tmp_path / "train/labels/gone.txt", lines[0])
    (tmp_path / "train/labels/p3.txt").unlink()
    picture(tmp_path / "plots/curve.png", (9, 9))
    found = datasets.find_boxes(tmp_path)
    expected = [(0, 24, 16, 36, 24), (1, 42, 16, 60, 24), (1, 12, 8, 18, 12)]
    assert in_pixels(found)["p0"][1] == expected and in_pixels(found)["p3"] == ("train", [])
    named = {
        "repeat": "1 (train/labels/p0.txt line 2)",
        "are empty": "1 (train/labels/p0.txt line 3)",
        "over the edge": "1 (train/labels/p0.txt line 4)",
        "no class has": "1 (train/labels/p0.txt line 5)",
        "in pixels": "1 (train/labels/p0.txt line 6)",
        "cannot be read": "2 (train/labels/p0.txt line 7; train/labels/p0.txt line 8)",
        "missing": "1 (train/labels/gone.txt)",
        "taken to be empty": "1 (train/images/p3.png)",
        "without labels": "1 (plots/curve.png)",
    }
    assert len(found.faults) == len(named)
    for kind, place in named.items():
        assert any(kind in fault and place in fault for fault in found.faults), kind


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_upright", [True, False])
def test_a_box_stays_on_its_object_in_a_turned_picture(orientation, is_upright, tmp_path):
    from PIL import ImageOps

    stored = Image.new("L", (60, 40))
    stored.paste(255, (5, 10, 25, 18))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored.save(tmp_path / "p.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "p.png"))
    labelled = upright if is_upright else stored
    text(tmp_path / "p.xml", xml(labelled.size[::-1], [(0, *labelled.getbbox())]))
    found = datasets.find_boxes(tmp_path)
    assert in_pixels(found, lambda _: (60, 40))["p"][1] == [(0, *upright.getbbox())]
    assert len(found.faults) == (not is_upright)


def test_one_scene_with_another_small_object_is_no_near_copy(tmp_path):
    for number in range(12):
        coarse = np.random.default_rng(number % 10).integers(0, 256, (6, 6), np.uint8)
        scene = Image.fromarray(coarse).resize((96, 96), Image.Resampling.BICUBIC)
        scene.putpixel((40, 40), 20 * number)
        scene.save(tmp_path / f"{number:02}.png")
        text(tmp_path / f"{number:02}.txt", f"{int(number == 11)} 0.42 0.42 0.02 0.02")
    groups = datasets.find_boxes(tmp_path).parts["train"].groups
    assert groups[10] == groups[0] and len(set(groups)) == 11


def test_nothing_in_a_label_file_is_expanded_or_run(tmp_path):
    voc_beside(tmp_path / "voc")
    entity = '<!DOCTYPE a [<!ENTITY e "no">]>' + xml((40, 60), [(0, 1, 1, 9, 9)]).replace(
        ">no<", ">&e;<"
    )
    text(tmp_path / "voc/train/p0.xml", entity)
    found = datasets.find_boxes(tmp_path / "voc")
    assert "p0" not in in_pixels(found) and "train/p0.xml cannot be read as XML" in found.faults[0]
    yolo(tmp_path / "yolo")
    text(
        tmp_path / "yolo/data.yaml", f"names: !!python/object/apply:os.mkdir ['{tmp_path}/ran', b]"
    )
    assert datasets.find_boxes(tmp_path / "yolo").class_names[1] == "b"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("write", "file", "content", "cause"),
    [
        (yolo, "data.yaml", "names: [a, a]", "names two classes 'a'"),
        (yolo, "data.yaml", "names: {0: a, 2: b}", "without gaps"),
        (yolo, "data.yaml", "names: [a, b", "cannot be read as YAML"),
        (coco, "annotations/x.json", '{"images": [], "annotations": [{"bbox"', "as COCO JSON"),
        (edge_impulse, "val/bounding_boxes.labels", '{"boundingBoxes": 3}', "Edge Impulse's"),
    ],
)
def test_a_broken_file_that_speaks_for_many_pictures_stops_it(
    write, file, content, cause, tmp_path
):
    write(tmp_path)
    text(tmp_path / file, content)
    with pytest.raises(InputError, match=cause):
        datasets.find_boxes(tmp_path)


def test_captions_beside_pictures_are_no_boxes_and_boxes_in_pixels_are_refused(tmp_path):
    picture(tmp_path / "cat/1.png", (9, 9))
    text(tmp_path / "cat/1.txt", "a cat on 2 mats in 2019")
    assert datasets.find_boxes(tmp_path) is None
    text(tmp_path / "cat/1.txt", "0 4 4 3 3")
    with pytest.raises(InputError, match="Boxes in pixels"):
        datasets.find_boxes(tmp_path)


@pytest.mark.parametrize(("name", "counts"), [("chess", [202, 58, 29]), ("blood", [205, 87, 72])])
def test_published_sets_keep_their_splits(shared, name, counts):
    data = datasets.find_boxes(shared / "boxes" / name).for_training
    assert list(map(len, (data.train, data.validation, data.test))) == counts
