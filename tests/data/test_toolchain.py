"""Files that PLINK and GEMMA write are read as those programs read them."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kit
from kit._data import columns
from kit._data.genotypes import counting_as
from kit._data.new_rows import NewRows
from kit._data.prepare import prepare
from kit._data.table import read_table
from tests.programs import FAMILIES, IDS, D, N, run, write_cohort

HALF_A_STEP = 1 / 254 + 1e-4  # and what PLINK's own text rounds away


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    write_cohort(folder := tmp_path_factory.mktemp("cohort"))
    return folder


@pytest.fixture(autouse=True)
def here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "here"))
    monkeypatch.setattr("kit._data.genotypes.CALLS_PER_PASS", 7 * N)


def values(genotypes):
    return read_table(genotypes).block(np.arange(genotypes.shape[1])).T


def assert_as_exported(genotypes, line):
    """PLINK names each column by its marker and the allele that it counts."""
    run(f"{line} --out exported")
    raw = pd.read_csv("exported.raw", sep=r"\s+", dtype={"FID": str, "IID": str})
    names, counted = np.array([name.rsplit("_", 1) for name in raw.columns[6:]]).T
    markers, samples = genotypes.markers, genotypes.samples
    assert list(samples.index) == list(raw["IID"]) and list(samples["family"]) == list(raw["FID"])
    assert list(markers.index) == list(names)
    is_other = (markers["other_allele"] == counted).to_numpy()
    assert ((markers["allele"] == counted) ^ is_other).all()
    expected = np.where(is_other, 2 - raw.iloc[:, 6:], raw.iloc[:, 6:])
    assert np.isnan(expected).any()
    assert_allclose(values(genotypes), expected, rtol=0, atol=HALF_A_STEP)
    assert_allclose(samples["phenotype"], raw["PHENOTYPE"].replace(-9, np.nan), rtol=1e-5)


def test_a_bed_file_is_read_as_plink_recodes_it():
    assert_as_exported(
        kit.read_plink("cohort"), "plink1.9 --bfile cohort --allow-no-sex --recode A"
    )


@pytest.mark.parametrize("form", ["--make-pgen", "--make-pgen vzs", "--make-bpgen"])
def test_dosages_are_read_as_plink_exports_them_at_a_byte_each(form):
    run(f"plink2 --pfile imputed {form} --out other")
    genotypes = kit.read_plink("other")
    assert_as_exported(genotypes, "plink2 --pfile imputed --export A")
    assert genotypes._calls.packed.nbytes == N * D and np.nanmax(values(genotypes) % 1) > 0.5
    assert set(genotypes.markers["allele"]) == {"G", "T"}


def test_a_pgen_file_of_calls_takes_two_bits_and_a_bed_file_beside_it_is_preferred():
    run("plink2 --bfile cohort --make-pgen --out cohort")
    genotypes = kit.read_plink("cohort.pgen")
    with pytest.warns(UserWarning, match="To read 'cohort.pgen' instead"):
        assert_array_equal(values(genotypes), values(kit.read_plink("cohort")))
    assert genotypes._calls.packed.nbytes < N * D / 3


def test_the_traits_of_a_psam_file_have_the_gaps_that_plink_gives_them():
    expected = pd.read_csv("imputed.psam", sep="\t", na_values="NONE")
    shutil.copy("traits.txt", "imputed.psam")  # with -9 and 0, which PLINK has made NA
    samples = kit.read_plink("imputed").samples
    for name in ("height", "status", "site"):
        assert list(map(str, samples[name])) == list(map(str, expected[name]))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("0 1 1 -9", [0, 1, 1, -1]),
        ("0 1 2 -9", [-1, 1, 2, -1]),
        ("0 1.5 2 -9.0", [0, 1.5, 2, -1]),
        ("NA -9 nan -9", [-1] * 4),
    ],
)
def test_zero_is_missing_only_beside_a_two_in_each_column_of_a_fam_file(written, expected):
    cells = np.resize(written.split(), N)
    lines = (f"0 {each} 0 0 F {cell} 7.5 {cell}\n" for each, cell in zip(IDS, cells, strict=True))
    Path("cohort.fam").write_text("".join(lines))
    samples = kit.read_plink("cohort").samples[:4].fillna(-1)
    assert list(samples["phenotype"]) == list(samples["phenotype3"]) == expected
    assert set(samples["sex"]) == {"female"} and set(samples["phenotype2"]) == {7.5}


def test_a_file_for_each_chromosome_is_matched_by_sample():
    pd.DataFrame({"#FID": FAMILIES, "IID": IDS})[:0:-1].to_csv("some.txt", sep=" ", index=False)
    run("plink2 --pfile imputed --chr 1 --make-bed --out chr1")
    reordered = "--keep some.txt --indiv-sort f some.txt"
    run(f"plink2 --pfile imputed --chr 2 {reordered} --make-pgen --out chr2")
    run("plink2 --pfile imputed --chr 3 --make-pgen --out chr3")
    with pytest.warns(UserWarning, match="Left out 1 sample that some of the files lack: '000'"):
        genotypes = kit.read_plink(["chr1.bed", "chr1.fam", Path("chr2"), "chr3"])
    assert_as_exported(genotypes, "plink2 --pfile imputed --keep some.txt --export A")
    with pytest.raises(kit.InputError, match=r"'imputed\.pgen' has 'rs80'.*as an earlier file"):
        kit.read_plink(["chr3", "imputed"])


def test_markers_with_a_negative_position_are_skipped_as_by_plink():
    for name in ("cohort.bim", "imputed.pvar"):
        text = Path(name).read_text()
        Path(name).write_text(text.replace("\t100\t", "\t-9\t").replace("\t150\t", "\t-150\t"))
    for prefix, line in [
        ("cohort", "plink1.9 --bfile cohort --allow-no-sex --recode A"),
        ("imputed", "plink2 --pfile imputed --export A"),
    ]:
        with pytest.warns(UserWarning, match="2 markers with a negative position"):
            assert_as_exported(kit.read_plink(prefix), line)


def write_odd_vcf(name="."):
    rows = [
        "1 10 a A G,T 0/2 1/2 ./. 0/0",
        "1 20 b A . 0/0 0/0 0/0 0/0",
        "1 30 d A C 0/1 ./. 1/1 0/0",
        f"X 5000000 {name} C T 1 0/1 0 1/1",
        "1A 10 c A G 0/1 1/1 0/0 0/0",
    ]
    lines = [[*row.split()[:5], ".", ".", ".", "GT", *row.split()[5:]] for row in rows]
    header = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a_1 b c_d_e 007"
    text = "\n".join([header, *map(" ".join, lines), ""]).replace(" ", "\t")
    Path("cohort.vcf.gz").write_bytes(gzip.compress(text.encode()))


def test_several_alleles_and_other_chromosomes_are_read_as_plink_exports_them():
    write_odd_vcf("x")
    run("plink2 --vcf cohort.vcf.gz --allow-extra-chr --make-pgen --out odd")
    genotypes = kit.read_plink("odd")
    assert_as_exported(genotypes, "plink2 --pfile odd --allow-extra-chr --export A")
    assert list(genotypes.markers["allele"][:2]) == ["G,T", "."]


def test_the_documented_lines_convert_a_vcf_with_x_and_other_chromosomes():
    write_odd_vcf()
    page = (Path(__file__).parents[2] / "docs/data.md").read_text().replace("\\\n", "")
    lines = [line.strip() for line in page.splitlines() if line.startswith("    plink")]
    assert lines
    for line in lines:
        run(line)
        genotypes = kit.read_plink(line.split()[-1])
        assert list(genotypes.samples.index) == ["a_1", "b", "c_d_e", "007"]
        assert_array_equal(values(genotypes.select(markers=["c"]))[:, 0], [1, 2, 0, 0])


@pytest.mark.parametrize("spelling", ["26", "chrM"])
def test_unnamed_markers_match_however_their_chromosome_is_spelt(spelling):
    write_odd_vcf()
    line = "plink2 --vcf cohort.vcf.gz --chr X --allow-extra-chr --make-bed --output-chr"
    run(f"{line} MT --out fitted"), run(f"{line} {spelling} --out new")
    fitted, new = kit.read_plink("fitted"), kit.read_plink("new")
    assert list(fitted.markers.index) == ["X:5000000"] != list(new.markers.index)
    assert list(counting_as(fitted.markers, new).markers.index) == ["X:5000000"]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        (".pgen", lambda content: content[:-200]),
        (".psam", lambda content: content + b"f\tmore\tNA\t1\t1\ta\n"),
        (".pvar", lambda content: content[: content.rindex(b"\n3")] + b"\n"),
        (".pvar", lambda content: b""),
    ],
)
def test_a_damaged_pgen_set_is_refused(suffix, damage):
    path = Path(f"imputed{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(kit.InputError, match=r"cannot read 'imputed\.p.*does not fit"):
        kit.read_plink("imputed")


@pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
def test_dosages_stay_at_a_byte_through_a_fit_its_file_and_its_predictions(monkeypatch):
    genotypes = kit.read_plink("imputed")
    y = genotypes.samples["height"]
    as_floats = prepare(genotypes, y, missing="impute").problem.rows.features[:]
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    quick = {"prior": kit.SpikeAndSlab(), "chains": 1, "warmup": 5, "draws": 8, "progress": False}
    fit = kit.fit(genotypes, y, missing="impute", adapt=False, **quick)
    fit.save("fit.nc")
    saved = kit.load("fit.nc")
    encoding, kept = saved._analysis.data.encoding, saved._analysis.data.problem.rows.features
    run("plink2 --pfile imputed --maj-ref force --make-pgen --out swapped")
    swapped = kit.read_plink("swapped")
    assert (swapped.markers["allele"] != genotypes.markers["allele"]).any()
    new = NewRows.read(encoding, swapped, None, None, "raise", False).rows.features
    is_called = np.isfinite(values(genotypes)).T
    for features in (kept, new):
        codes, _, uncoded = features.storage
        assert codes.dtype == np.int8 and uncoded is None
        errors = np.abs(features[:] - as_floats) * encoding.spreads[:D, None]
        assert errors.max() <= 2 * HALF_A_STEP
    assert_allclose(kept[:][is_called], as_floats[is_called], atol=1e-12)
    assert_allclose(saved.predict(swapped)["mean"], fit.predict(genotypes)["mean"], atol=0.02)


@pytest.mark.parametrize(
    ("program", "flags", "name"),
    [
        ("plink1.9", "--make-rel", "k.rel"),
        ("plink1.9", "--make-rel square0", "k.rel"),
        ("plink1.9", "--make-rel square gz", "k.rel.gz"),
        ("plink1.9", "--make-rel bin", "k.rel.bin"),
        ("plink1.9", "--make-rel triangle bin", "k.rel.id"),
        ("plink1.9", "--make-rel triangle bin4", "k.rel.bin"),
        ("plink1.9", "--make-grm-bin", "k.grm.bin"),
        ("plink1.9", "--make-grm-gz", "k.grm.gz"),
        ("plink1.9", "--make-grm-gz no-gz", "k"),
        ("plink2", "--make-rel zs", "k.rel.zst"),
        ("plink2", "--make-rel square bin4", "k.rel.bin"),
        ("plink2", "--make-grm-bin id-header", "k"),
        ("plink2", "--make-grm-list", "k.grm"),
        ("plink2", "--make-king", "k.king"),
        ("plink2", "--make-king square0 zs", "k.king.zst"),
        ("plink2", "--make-king triangle bin", "k.king.bin"),
        ("plink2", "--make-king square bin4", "k"),
    ],
)
def test_each_form_of_plinks_matrix_equals_its_square_text(program, flags, name):
    kind = "king" if "king" in flags else "rel"
    run(f"{program} --bfile cohort {flags} --out k")
    run(f"{program} --bfile cohort --make-{kind} square --out square")
    matrix = kit.read_kinship(name, ids=IDS[::-1])  # its own ids come first
    assert list(matrix.index) == list(matrix.columns) == IDS
    assert_allclose(matrix, np.loadtxt(f"square.{kind}"), atol=1e-5)


@pytest.mark.parametrize("flags", ["--make-rel", "--make-king"])
def test_a_matrix_from_incomplete_calls_loses_only_its_negative_eigenvalues(flags):
    run(f"plink2 --bfile cohort {flags} --out k")
    genotypes, matrix = kit.read_plink("cohort"), kit.read_kinship("k")
    with pytest.warns(UserWarning, match="Set the negative eigenvalues"):
        data = prepare(genotypes, np.arange(N), random=kit.Kinship(matrix), missing="impute")
    root, eigenvalues = data.encoding.random[0].root, np.linalg.eigvalsh(matrix)
    assert_allclose(np.linalg.eigvalsh(root.T @ root), eigenvalues.clip(min=0), atol=1e-9)


def test_gemmas_matrix_takes_the_ids_that_are_given():
    run("gemma -bfile cohort -gk 1 -miss 1 -o k")
    genotypes, path = kit.read_plink("cohort"), "output/k.cXX.txt"
    centred = np.nan_to_num(values(genotypes) - np.nanmean(values(genotypes), axis=0))
    for ids in (genotypes, "cohort.fam", IDS):
        matrix = kit.read_kinship(path, ids)
        assert list(matrix.index) == IDS
        assert_allclose(matrix, centred @ centred.T / D, atol=1e-8)
    for ids, message in [(None, "has no labels.*ids="), (IDS[1:], "do not fit the 52 samples")]:
        with pytest.raises(kit.InputError, match=message):
            kit.read_kinship(path, ids)


@pytest.mark.parametrize("flags", ["--make-rel", "--make-grm-bin", "--make-grm-list"])
def test_a_matrix_that_does_not_fit_its_id_file_is_refused(flags):
    run(f"plink2 --bfile cohort {flags} --out k")
    (ids,) = Path().glob("k.*.id")
    ids.write_text(ids.read_text() + "f\tmore\n")
    with pytest.raises(kit.InputError, match=r"54 (ids|samples)"):
        kit.read_kinship("k")
    ids.unlink()
    with pytest.raises(kit.InputError, match=f"no file '{ids}'"):
        kit.read_kinship("k")


@pytest.mark.parametrize("flags", ["--make-rel", "--make-grm-list iid-only"])
def test_the_ids_of_a_matrix_need_no_families(flags):
    Path("imputed.psam").write_text("\n".join(["#IID", *IDS, ""]))
    run(f"plink2 --pfile imputed {flags} --out k")
    assert list(kit.read_kinship("k", kit.read_plink("imputed")).index) == IDS
