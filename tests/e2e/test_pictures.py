"""Picture files as input, against Pillow; augmentation; and pictures as output."""

import io
import json
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from runs import outcome, sets, signal_parent

SPEC = """\
data: {train: photos}
inputs:
  image: {type: image, shape: [3, 12, 16], range: [0, 255]}
  label: {type: category}
model:
  - fc: {size: label, act: softmax, name: predict}
loss: {cross_entropy: {label: label}}
metrics: [accuracy]
optimizer: {adam: {learning_rate: 1e-4}}
trainer: {num_epochs: 2, batch_size: 4}
"""


def scene(width, height, seed=0):
    """Smooth, in colour, and like no turn or mirror image of itself."""
    corners = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(corners).resize((width, height), Image.BICUBIC)


def encoded(picture, form="png", **options):
    content = io.BytesIO()
    picture.save(content, form, **options)
    return content.getvalue()


@pytest.fixture
def photos(write):
    """photos.yaml, and a folder of twelve pictures in two classes."""
    for index in range(12):
        form = ("png", "jpeg")[index // 2 % 2]
        picture = scene(20 + index, 30 - index, index)
        write(f"photos/{('cat', 'dog')[index % 2]}/{index:02}.{form}", encoded(picture, form))
    return write("photos.yaml", SPEC)


def pixels(fluidctl, *arguments, **options):
    """What the model is fed for each row, as [rows, height, width, channels]."""
    command = ["infer", "runs/photos", "--fetch=image", "--format=jsonl", *arguments]
    lines = fluidctl(*command, **options).stdout.splitlines()
    return np.array([json.loads(line)["image"] for line in lines]).transpose(0, 2, 3, 1)


def varieties():
    """File contents by name, which never tells the format."""
    picture, noise = scene(37, 29), np.random.default_rng(1).integers(0, 256, (50, 70, 3), np.uint8)
    veiled = picture.copy()
    veiled.putalpha(scene(37, 29, 5).convert("L"))
    deep = Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257)
    pngs = [picture.convert(mode) for mode in ("RGB", "L", "P", "1")]
    pngs += [veiled, veiled.convert("LA"), deep, Image.fromarray(noise), scene(5, 3), scene(16, 12)]
    contents = [encoded(each) for each in pngs] + [encoded(picture.convert("P"), transparency=0)]
    contents += [encoded(picture.convert(mode), "jpeg") for mode in ("RGB", "L", "CMYK")]
    contents += [encoded(picture, "jpeg", progressive=True), encoded(scene(413, 301), "jpeg")]
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x112] = orientation
        contents += [encoded(picture, form, exif=exif) for form in ("jpeg", "png")]
    return {f"{index:02}.jpg": content for index, content in enumerate(contents)}


def as_pillow_sees(content, mode, fit):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if picture.mode == "I;16":
        picture = Image.fromarray((np.asarray(picture) // 257).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    opaque = Image.alpha_composite(white, picture.convert("RGBA")).convert(mode)
    resize = ImageOps.fit if fit == "crop" else Image.Image.resize
    return np.atleast_3d(resize(opaque, (16, 12), Image.BILINEAR))


@pytest.mark.parametrize(("mode", "fit"), [("RGB", "stretch"), ("L", "stretch"), ("RGB", "crop")])
def test_pictures_decode_as_in_pillow(fluidctl, write, photos, mode, fit):
    fluidctl(
        "train", photos, *sets(inputs__image__shape=[len(mode), 12, 16], inputs__image__fit=fit)
    )
    files = varieties()
    found = pixels(fluidctl, *(write(name, content) for name, content in files.items()))
    for (name, content), row in zip(files.items(), found, strict=True):
        np.testing.assert_allclose(row, as_pillow_sees(content, mode, fit), atol=2.01, err_msg=name)


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_alpha_is_a_channel_if_the_shape_has_one(fluidctl, write, photos, mode):
    fluidctl("train", photos, *sets(inputs__image__shape=[len(mode), 12, 16]))
    opaque, veiled = scene(16, 12), scene(16, 12)
    veiled.putalpha(scene(16, 12, 5).convert("L"))
    found = pixels(fluidctl, write("a.png", encoded(opaque)), write("b.png", encoded(veiled)))
    assert (found == [np.asarray(picture.convert(mode)) for picture in (opaque, veiled)]).all()


def test_folders_tables_files_and_pipes_give_the_same_rows(fluidctl, write, photos):
    write("photos/cat/notes.txt", "no picture")
    write("photos/cat/.hidden.png", "no picture")
    (fluidctl.folder / "photos/dog/11.jpeg").rename(write("photos/dog/deep/11", ""))
    assert "skipped 1 file" in fluidctl("train", photos).stderr
    rows = fluidctl.json("infer", "runs/photos", "photos", "--keep=image,label")["predictions"]
    assert [row["label"] for row in rows] == ["cat"] * 6 + ["dog"] * 6
    names = [row["image"] for row in rows]
    assert names == sorted(names)
    whole = pixels(fluidctl, "photos")
    write("lists/all.csv", "image\n" + "".join(f"../{name}\n" for name in names) * 23)
    assert (pixels(fluidctl, "lists/all.csv") == np.tile(whole, (23, 1, 1, 1))).all()
    assert (pixels(fluidctl, *names[::-1]) == whole[::-1]).all()
    assert (pixels(fluidctl, f"image={names[0]}") == whole[:1]).all()
    assert (pixels(fluidctl, input=(fluidctl.folder / names[1]).read_bytes()) == whole[1:2]).all()
    assert fluidctl.json("eval", "runs/photos", "photos")["rows"] == 12


@pytest.mark.parametrize("source", ["photos", "list.csv"])
def test_content_is_data_and_a_place_is_not(fluidctl, write, photos, source):
    files = sorted(fluidctl.folder.glob("photos/*/*"))
    lines = [f"{path.relative_to(fluidctl.folder)},{path.parent.name}\n" for path in files]
    write("list.csv", "image,label\n" + "".join(lines))
    small = sets(data__memory_limit_mib=0.01, data__cache_dir="cache")
    fluidctl("train", photos, *sets(data__train=source), *small)
    shutil.copytree(fluidctl.folder / "photos", fluidctl.folder / "moved/photos")
    shutil.copy(fluidctl.folder / "list.csv", fluidctl.folder / "moved")
    again = ["train", photos, *sets(data__train=f"moved/{source}"), *small]
    assert "already finished" in fluidctl(*again).stderr
    write("moved/photos/cat/00.png", encoded(scene(20, 30, 99)))
    assert "data.train has rows of other content" in fluidctl.refuses(*again)


def enormous():
    header = b"IHDR" + struct.pack(">IIBBBBB", 20000, 20000, 8, 2, 0, 0, 0)
    content = encoded(scene(4, 4))
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def test_bad_pictures_are_named(fluidctl, write, photos):
    fluidctl("train", photos)
    for content, message in [
        (b"", "it is empty"),
        (b"GIF89a", "it is no PNG or JPEG picture"),
        (encoded(scene(40, 40))[:-40], "the PNG is damaged"),
        (encoded(scene(40, 40), "jpeg")[:-40], "the JPEG is damaged"),
        (enormous(), "the picture is too large: it has 20000 by 20000 pixels"),
    ]:
        write("bad.png", content)
        assert f"bad.png: {message}" in fluidctl.refuses("infer", "runs/photos", "bad.png")
    write("list.csv", "image,id\nphotos/cat/00.png,1\nnowhere.png,2\n")
    message = fluidctl.refuses("infer", "runs/photos", "list.csv")
    assert 'list.csv:3: column "image": nowhere.png: cannot open' in message
    assert "give it one" in fluidctl.refuses("check", photos, "--set=inputs.image.shape=null")
    (fluidctl.folder / "photos/cat/loop").symlink_to("..")
    assert "links to a folder that holds it" in fluidctl.refuses("check", photos)


SPOT = """\
data: {train: {files: {image: spots.npy}}, validation: 0.1}
inputs:
  image: {type: image, shape: [1, 5, 6], augment: {crop: 1, flip: true}}
model:
  - reshape: {shape: [-1, 30], name: flat}
  - assign: {input: PLACES, name: places}
  - matmul: {x: flat, y: places, name: place}
  - fc: {size: 1, param_attr: {initializer: {constant: 1}}, bias_attr: false, name: value}
loss: value
optimizer: {sgd: {learning_rate: 0}}
trainer: {num_epochs: 2, batch_size: 1, shuffle: false}
""".replace("PLACES", str([[10.0 * y + x] for y in range(5) for x in range(6)]))


def test_augmentation_shifts_and_mirrors_only_in_training(fluidctl, write):
    spots = np.zeros((200, 5, 6), np.uint8)
    spots[:, 2, 1] = 255
    np.save(fluidctl.folder / "spots.npy", spots)
    write("spot.yaml", SPOT)
    events = map(json.loads, fluidctl("train", "spot.yaml", "--events=-").stdout.splitlines())
    seen = [round(event["metrics"]["loss"]) for event in events if event["event"] == "end_step"]
    assert set(seen) == {10 * y + x for y in (1, 2, 3) for x in range(6)}
    assert seen[:180] != seen[180:]
    batched = fluidctl.json("train", "spot.yaml", "--batch-size=7", "--out=batched")
    assert batched["train"]["loss"] == pytest.approx(np.mean(seen[180:]))
    assert batched["validation"]["loss"] == pytest.approx(21)


def test_augmented_training_resumes_exactly(fluidctl, photos):
    job = ["train", photos, *sets(inputs__image__augment={"crop": 2, "flip": True})]
    fluidctl(*job, "--out=whole")
    stop = sets(handlers__end_step=[signal_parent("TERM", when="global_step == 3")])
    fluidctl(*job, "--out=parts", *stop, status=143)
    fluidctl(*job, "--out=parts")
    assert outcome(fluidctl.folder / "parts") == outcome(fluidctl.folder / "whole")


PAINTER = """\
data: {train: photos}
inputs:
  image: {type: image, shape: [3, 12, 16], range: [-1, 1]}
  label: {type: category}
  noise: {type: noise, shape: [4]}
model:
  - fc: {input: noise, size: image}
  - reshape: {shape: [-1, 3, 12, 16], name: drawing}
loss: {square_error_cost: {label: image}}
trainer: {num_epochs: 1}
"""


def test_a_model_draws_pictures(fluidctl, write, photos):
    def draw(folder, *options):
        fluidctl("infer", "runs/painter", "--format=png", "-o", folder, *options)
        files = sorted((fluidctl.folder / folder).iterdir())
        return {path.name: np.asarray(Image.open(path)).tolist() for path in files}

    write("painter.yaml", PAINTER)
    fluidctl("train", "painter.yaml", "--set=model.0.param_attr={initializer: {normal: {}}}")
    drawn = draw("a/b", "--samples=3", "--seed=4")
    assert list(drawn) == ["000000.png", "000001.png", "000002.png"]
    rows = fluidctl.json("infer", "runs/painter", "--samples=3", "--seed=4")["predictions"]
    values = np.array([row["drawing"] for row in rows]).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(list(drawn.values()), (values.clip(-1, 1) + 1) * 127.5, atol=0.51)
    assert draw("same", "--samples=3", "--seed=4") == drawn != draw("other", "--samples=3")

    fluidctl("train", "painter.yaml", "--fresh", "--set=model.0.input=[noise, label]")
    write("wishes.csv", "label\ncat\ndog\n")
    drawn = draw("wished", "wishes.csv", "--samples=2")
    assert list(drawn) == [f"00000{row}_00{sample}.png" for row in (0, 1) for sample in (0, 1)]
    assert drawn["000000_000.png"] != drawn["000000_001.png"]
    assert "-o DIR" in fluidctl.refuses("infer", "runs/painter", "--format=png")
    fluidctl("train", photos)
    message = fluidctl.refuses("infer", "runs/photos", "photos", "--format=png", "-o", "x")
    assert 'the output "predict" is float32 [-1, 2], but a picture is' in message


def test_no_output_replaces_a_picture_in_a_folder(fluidctl, write, photos):
    content = encoded(scene(16, 12))
    picture = write("photos/dog/deep/rex", content)
    assert "would overwrite" in fluidctl.refuses("train", photos, "--publish", picture)
    fluidctl("train", photos)
    assert "would overwrite" in fluidctl.refuses("infer", "runs/photos", "pho*s", "-o", picture)
    assert picture.read_bytes() == content
    beside = write("photos/predictions.csv", "old")
    fluidctl("infer", "runs/photos", "photos", "--format=csv", "-o", beside)
    assert len(beside.read_text().splitlines()) == 1 + 13


def test_no_drawing_replaces_a_picture_that_is_read(fluidctl, write, photos):
    fluidctl("train", write("painter.yaml", PAINTER), "--set=model.0.input=image")
    command = ["infer", "runs/painter", "photos/cat", "--format=png", "-o", "photos/cat"]
    assert fluidctl.json(*command)["rows"] == 6
    first = fluidctl.folder / "photos/cat/000001.png"
    content = first.read_bytes()
    assert "photos/cat/000000.png, and would overwrite" in fluidctl.refuses(*command)
    assert first.read_bytes() == content


def test_no_output_replaces_a_picture_that_a_table_names(fluidctl, write, photos):
    fluidctl("train", write("painter.yaml", PAINTER), "--set=model.0.input=image")
    content = encoded(scene(16, 12))
    plain, numbered = write("plain", content), write("drawn/000001.png", content)
    many = "image\n" + "plain\n" * 700  # the first rows are drawn before the last is read
    late, harmless = write("late.csv", many + "drawn/000001.png\n"), write("harmless.csv", many)

    assert "would overwrite" in fluidctl.refuses("infer", "runs/painter", harmless, "-o", plain)
    draw = ["infer", "runs/painter", "--format=png", "-o", "drawn"]
    assert "drawn/000001.png, and would overwrite" in fluidctl.refuses(*draw, late)
    (fluidctl.folder / "link.png").symlink_to(numbered)
    assert "would overwrite" in fluidctl.refuses(*draw, write("linked.csv", "image\nlink.png\n"))
    assert "is a picture" in fluidctl.refuses("train", photos, "--publish", plain)
    assert plain.read_bytes() == numbered.read_bytes() == content

    numbered.with_name("000699.png").write_bytes(content)
    fluidctl(*draw, harmless)
    drawings = [path.read_bytes() for path in numbered.parent.iterdir()]
    assert len(drawings) == 700 and len(set(drawings)) == 1 and drawings[0] != content


def test_messages_use_the_names_in_the_spec(fluidctl, photos):
    convolution = {"conv2d": {"num_filters": 2, "filter_size": 3, "name": "edges"}}
    model = sets(model=[convolution, {"fc": {"size": "label", "act": "softmax"}}])
    outputs = {op["output"] for op in fluidctl.json("profile", photos, *model, "--steps", 1)["ops"]}
    assert {"edges", "edges@GRAD"} <= outputs
    assert not [name for name in outputs if name and "@" in name.removesuffix("@GRAD")]
    huge = sets(model__edges__conv2d__param_attr={"initializer": {"constant": 1e38}})
    assert 'its output "edges"' in fluidctl("train", photos, *model, *huge, status=4).stderr


@pytest.mark.parametrize(
    ("mode", "size", "shape"), [("RGB", (200, 10), "[3, 3, 64]"), ("L", (9, 12), "[1, 12, 9]")]
)
def test_init_takes_a_folder_of_pictures(fluidctl, write, mode, size, shape):
    for index in range(20):
        picture = Image.new(mode, size, f"hsl(0, 50%, {20 + index % 2 * 50 + index}%)")
        write(f"shades/{index % 2}/{index}.png", encoded(picture))
    spec = fluidctl("init", "shades", "--target", "label").stdout
    assert f"shape: {shape}" in spec
    assert fluidctl.json("train", write("net.yaml", spec))["validation"]["accuracy"] == 1
    assert "--target label" in fluidctl.refuses("init", "shades", "--target", "image")
    assert "a folder for each class" in fluidctl.refuses("init", "shades/0", "--target", "label")
