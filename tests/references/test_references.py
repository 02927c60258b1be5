import io

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import psam_sd as ps
from psam_sd import References

CLEAN = """class,compartment,CD45,CD3,CD20,Foxp3,DAPI
T cell,membrane,1,1,0,0,0
B cell,membrane,0.5,0,1,0,0
Nucleus,nucleus,0,0,0,0,1
RegT-Nuc,nucleus,0,0,0,1,1
"""
MEMBRANES = {"T cell": ["CD45", "CD3"], "B cell": {"CD45": "low", "CD20": 1}}
NUCLEI = {"Nucleus": ["DAPI"], "RegT-Nuc": "Foxp3, DAPI"}
ROWS = [line.split(",") for line in CLEAN.splitlines()]
BARE = [[row[0], *row[2:]] for row in ROWS]


def text(rows, separator=","):
    return "\n".join(separator.join(row) for row in rows)


def read(tmp_path, content, name="references.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return References.read(tmp_path / name, **options)


@pytest.fixture
def clean(tmp_path):
    return read(tmp_path, CLEAN)


def test_the_clean_form(tmp_path, clean):
    assert clean.classes_in("nucleus") == ["Nucleus", "RegT-Nuc"]
    assert clean.matrix.loc["B cell"].to_dict() == {"CD45": 0.5, "CD3": 0, "CD20": 1, "Foxp3": 0, "DAPI": 0}
    clean.write(tmp_path / "written.csv")
    assert (tmp_path / "written.csv").read_text() == CLEAN
    assert clean != read(tmp_path, CLEAN.replace("0.5", "1"))


FORMS = {
    "tabs": text(ROWS, "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": text(ROWS, "\t").encode("utf-16"),
    "decimal commas": text(ROWS, ";").replace("0.5", "0,5"),
    "titles": "Colon panel, second try\nDate:,today\n\n" + CLEAN,
    "empty rows and columns": "\n".join(f",{line},,\n,,,\n" for line in CLEAN.splitlines()),
    "spaces and case": CLEAN.replace(",", " , ").replace("class", "Cell Type").replace("compartment", "COMPARTMENT"),
    "markers in rows": text(zip(*ROWS, strict=True)),
    "markers in rows, with no compartment": text(zip(*BARE, strict=True)),
    "markers in rows, with no corner": text(zip(*BARE, strict=True)).removeprefix("class"),
    "the authors' layout": text(zip(["", *"01234"], *BARE, strict=True)).replace("class", "Marker"),
    "row numbers": text([number, *row] for number, row in zip(["", *"1234"], ROWS, strict=True)),
    "no corner": CLEAN.removeprefix("class"),
    "R's write.table": text(BARE, "\t").removeprefix("class\t"),
    "empty fields": CLEAN.replace(",0,", ",,").replace(",0\n", "\n"),
    "signs": CLEAN.replace("0.5", "Low").replace(",1", ",+").replace(",0", ",-"),
    "words": CLEAN.replace("0.5", "dim").replace(",1", ",pos", 2).replace(",1", ",HIGH").replace(",0", ",neg"),
    "compartment words": CLEAN.replace("membrane", "cytoplasm").replace("nucleus", "Nuclear"),
    "notes": CLEAN.replace("DAPI\n", "DAPI,Notes\n").replace("1,1\n", "1,1,check this\n") + "# by AB\n",
    "lists": 'class,markers\nT cell,CD45+ CD3+ CD20-\nB cell,"CD20,CD45"\nNucleus,DAPI\nRegT-Nuc,DAPI Foxp3',
    "pairs": (
        "class,marker,level\nT cell,CD45,1\n,CD3,1\nB cell,CD45,low\nB cell,CD20,1\n"
        "Nucleus,DAPI,1\nRegT-Nuc,DAPI,1\nRegT-Nuc,Foxp3,1"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_references(tmp_path, clean, form):
    expected = read(tmp_path, CLEAN.replace("0.5", "1")) if form == "lists" else clean
    assert read(tmp_path, FORMS[form]) == expected


def test_a_workbook_with_a_cover_and_a_title(tmp_path, clean):
    with pd.ExcelWriter(tmp_path / "references.xlsx") as writer:
        pd.DataFrame({"Read me": ["The table is on the next sheet."]}).to_excel(writer, sheet_name="cover", index=False)
        clean.to_frame().to_excel(writer, sheet_name="panel", startrow=3, startcol=1)
        writer.sheets["panel"]["A1"] = "Colon"
    assert References.read(tmp_path / "references.xlsx") == clean


@pytest.mark.parametrize(
    "content",
    [
        "T cell: [CD45, CD3]\nB cell: {CD45: low, CD20: +}\nNucleus: DAPI\nRegT-Nuc:\n  - Foxp3\n  - DAPI",
        (
            "membrane:\n  T cell: [CD45, CD3]\n  B cell: {high: [CD20], low: [CD45]}\nnucleus:\n"
            "  Nucleus: [DAPI]\n  RegT-Nuc: [Foxp3, DAPI]"
        ),
        "classes:\n- {name: T cell, markers: [CD45, CD3]}\n- {name: B cell, markers: {cd45: 0.5, CD20: 1}}\n"
        "- {name: Nucleus, compartment: nuclear, markers: [DAPI]}\n- {name: RegT-Nuc, markers: [Foxp3, DAPI]}",
    ],
)
def test_yaml(tmp_path, clean, content):
    assert read(tmp_path, content, "references.yaml") == clean


def test_dictionaries_and_frames(clean):
    assert References.from_dict(MEMBRANES, nucleus=NUCLEI) == clean
    assert References.from_dict({"membrane": MEMBRANES, "nucleus": NUCLEI}) == clean
    assert References.from_dict(MEMBRANES | NUCLEI) == clean
    assert References(clean.matrix) == References(clean.to_frame().set_index("class")) == clean
    assert References(clean.to_frame().set_index(["class", "compartment"])) == clean
    assert References(pd.read_csv(io.StringIO(FORMS["the authors' layout"]))) == clean
    assert References.from_dict({"Mononuclear": ["CD14"], "nucleus": {"DAPI": 1}}).classes_in("nucleus") == ["nucleus"]


@pytest.fixture
def awkward():
    names = ["B cells", "CD4+ T", "CD4- T", "Mono/Mac", "γδ T", "<b>x</b>", "=1+1", "$5", "NA", "'+a", "007"]
    classes = {name: {f"m{index}": 0.375, "T-bet/TBX21": 1, "parent": "immune"} for index, name in enumerate(names)}
    classes["B cells"]["m1"] = "ignore"
    classes["Treg"] = {"parent": "cd4+ t", "nucleus_class": "Foxp3"}
    return References.from_dict(classes, nucleus={"Foxp3": ["@Foxp3"]})


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "yaml"])
def test_any_name_is_saved_and_read_back(tmp_path, awkward, suffix):
    awkward.write(tmp_path / f"references.{suffix}")
    assert References.read(tmp_path / f"references.{suffix}") == awkward
    if suffix == "csv":
        assert "\n'=1+1," in (tmp_path / "references.csv").read_text()


def test_references_survive_anndata(tmp_path, awkward):
    anndata.AnnData(uns={"references": awkward.to_uns()}).write_h5ad(tmp_path / "table.h5ad")
    restored = References.from_uns(anndata.read_h5ad(tmp_path / "table.h5ad").uns["references"])
    assert restored == awkward
    assert restored.ancestors("Treg") == ["Treg", "CD4+ T", "immune"]
    assert restored.ignored.loc["B cells", "m1"]


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "naïve T"), ("utf-8", "naïve T"), ("utf-8", "γδ T"), ("utf-8", "T细胞")]
)
def test_letters_beyond_ascii(tmp_path, encoding, name):
    assert read(tmp_path, CLEAN.replace("T cell", name).encode(encoding)).classes[0] == name


def test_a_short_table_in_utf_8_is_not_taken_for_another_encoding(tmp_path):
    assert read(tmp_path, "class,αSMA\nx,1\n").markers == ["αSMA"]


def test_a_table_that_lost_its_column_of_classes_says_so(tmp_path):
    with pytest.raises(ps.InputError, match="names no classes"):
        read(tmp_path, "compartment,CD45,CD3\nmembrane,1,1\nmembrane,1,0\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Empty,membrane,0,0,0,0,0", "above 0 for 'Empty'"),
        (CLEAN + "Half T,membrane,0.5,0.5,0,0,0", "'T cell', 'Half T' have the same markers"),
        (CLEAN + "t CELL,membrane,0,1,0,0,0", "'T cell', 't CELL' have the same name"),
        (CLEAN + "Total,,1.5,1,1,1,2", "'Total'.*not a class"),
        (CLEAN + ",membrane,1,0,0,0,0", "number 5.*no name"),
        (CLEAN.replace("CD20", "cd3"), "'CD3', 'cd3' have the same name"),
        (CLEAN.replace("CD20", ""), "no heading"),
        (CLEAN.replace("0.5", "maybe"), "'B cell' has 'maybe' for 'CD45'"),
        (CLEAN.replace("membrane", "golgi"), "compartment 'golgi'"),
        ("class,parent,CD3,CD4\nT,Th,1,0\nTh,T,1,1", "each other's parents"),
        ("class,parent,nucleus_class,CD3\nT,,,1\nTreg,T,Foxp3,", "needs a nucleus class"),
        ("class,CD3,CD4,CD8\nTh,1,1,-1\nTc,1,0,1", "layout='scyan'"),
        ("channel,name,keep\nIr191,DNA,1\nEr170,CD3,1", "lists an image's channels"),
        ("", "empty"),
        ("cell,CD3\n" + "1,0.5\n" * 50_000, "limit is 50,000"),
        ("just a note", "no table"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
        ("class,CD3\n" + "".join(f"c{n},1\n" for n in range(1001)), "limit is 1,000"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_faulty_tables(tmp_path, content, message):
    with pytest.raises(ps.InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("T: [CD3]\nT: [CD4]", "'T' is given twice"),
        ("T: [CD3", "YAML"),
        ("a: &a [[x]]\nb: *a", "alias"),
        ("T:\n  Th: [CD4]", "parent"),
    ],
)
def test_faulty_yaml(tmp_path, content, message):
    with pytest.raises(ps.InputError, match=message):
        read(tmp_path, content, "references.yml")


def match(marker, channels, **options):
    return channels[References.from_dict({"a": [marker]}).match(channels, image_key="slide", **options)[0]]


@pytest.mark.parametrize(
    ("marker", "channels"),
    [
        ("cd3 ", ["CD3", "CD31"]),
        ("PDL1", ["PD-L1", "PD-1"]),
        ("CD8a", ["CD8a_Dy162", "CD8"]),
        ("CD4", ["156Gd_CD4", "CD45", "CD45RO"]),
        ("CD163", ["CD163(Sm147Di)", "CD16"]),
        ("CD8", ["CD8 (Opal 570)", "CD80"]),
        ("αSMA", ["alphaSMA_Pr141", "SMA"]),
        ("PD-1", ["CD279 (PD-1)", "PD-L1"]),
        ("CD3 - T cells:Cyc_16_ch_4", ["CD3", "CD31"]),
        ("DAPI", ["DAPI_cycle1", "DAPI_cycle2"]),
    ],
)
def test_a_marker_finds_the_one_channel_that_fits(marker, channels, caplog):
    assert match(marker, channels) == channels[0]
    assert "Matched" in caplog.text


@pytest.mark.parametrize(
    ("marker", "channels", "message"),
    [
        ("CD4", ["CD45", "CD45RO"], "not a channel of 'slide'. Closest: 'CD45'"),
        ("CD3", ["CD3_Er170", "CD3_Sm152"], "several channels"),
        ("CD3_Er170", ["CD3_Sm152"], "not a channel"),
        ("Sum", ["CD3"], "'Sum' is not a channel"),
    ],
)
def test_a_marker_is_never_guessed(marker, channels, message):
    with pytest.raises(ps.InputError, match=message):
        match(marker, channels)
    assert match(marker, channels, aliases={marker: channels[0]}) == channels[0]


def test_a_template_is_read_once_it_is_filled_in(tmp_path):
    from psam_sd.cli.template import template

    np.save(tmp_path / "image.npy", np.ones((3, 8, 9), np.uint8))
    (tmp_path / "markers.txt").write_text("DAPI\n=CD3\nCD20")
    arguments = [
        str(tmp_path / "image.npy"),
        "--channels",
        str(tmp_path / "markers.txt"),
        "-o",
        str(tmp_path / "new.csv"),
    ]
    assert CliRunner().invoke(template, arguments).exit_code == 0
    filled = read(tmp_path, (tmp_path / "new.csv").read_text().replace("\n,membrane,,,", "\nT,membrane,,1,", 1))
    assert filled == References.from_dict({"T": ["=CD3"], "generic nucleus": ["DAPI"]})
    assert filled.unused_markers == ["CD20"]
    assert "already exists" in str(CliRunner().invoke(template, arguments).exception)


def test_a_format_that_could_not_be_read_back_is_not_written(tmp_path):
    with pytest.raises(ps.InputError, match="which format"):
        ps.datasets.tissue_references().write(tmp_path / "references.xls")
