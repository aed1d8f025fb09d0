"""PLINK files are read as the format defines them, and samples and markers never go by order."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose, assert_array_equal

import kit
from kit._data import columns
from kit._data.genotypes import counting_as
from kit._data.prepare import Inputs, prepare
from kit._data.table import read_table
from kit._fitting.limits import admit
from kit._io import netcdf
from kit._model.features import Features
from kit._options import Options
from kit._util import memory
from kit.sklearn import KITClassifier, KITRegressor

pytestmark = pytest.mark.filterwarnings("ignore::kit.ConvergenceWarning")
N, D = 42, 36
QUICK = {"prior": kit.SpikeAndSlab(), "chains": 1, "warmup": 5, "draws": 8, "progress": False}
RNG = np.random.default_rng(0)
COUNTS = pd.DataFrame(
    RNG.binomial(2, 0.4, (N, D)).astype(float),
    [str(100 + at) for at in range(N)],
    [f"rs{at}" for at in range(D)],
)
Y = (3 * COUNTS["rs1"] - 3 * COUNTS["rs2"] + RNG.normal(size=N)).rename("height")


def write(prefix, counts=COUNTS, **properties):
    d = counts.shape[1]
    given = {"iid": counts.index, "sid": counts.columns, "bp_position": 1 + np.arange(d)}
    given |= {"chromosome": ["1"] * d, "allele_1": ["A"] * d, "allele_2": ["G"] * d} | properties
    to_bed(
        f"{prefix}.bed",
        counts.to_numpy(copy=True),
        {key: list(each) for key, each in given.items()},
    )
    return prefix


def values(genotypes):
    return read_table(genotypes).block(np.arange(genotypes.shape[1])).T


@pytest.fixture
def prefix(tmp_path):
    return write(tmp_path / "cohort.v2")


@pytest.fixture
def genotypes(prefix):
    return kit.read_plink(prefix)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    kit.fit(kit.read_plink(write(folder / "cohort")), Y, **QUICK).save(folder / "fit.nc")
    return kit.load(folder / "fit.nc")


def test_the_example_of_the_format_is_read_as_its_manual_says(tmp_path):
    (tmp_path / "a.bed").write_bytes(bytes.fromhex("6c1b01 dc0f e70f 6b01"))
    (tmp_path / "a.bim").write_text(
        "1 snp1 0 1 G A\r\nX\tNA\t0\t2\t1\t2\r\nMT  s#3 0 3e3 A C\r\n\r\n"
    )
    people = ["1 1 0 0 1 0", "1 2 0 0 2 -9", "1 3 1 2 0 2", "2 1 0 0 1 1", "2 2 0 0 1 2"]
    (tmp_path / "a.fam").write_text("\ufeff" + "\n".join([*people, "2 3 1 2 1 2"]), "utf-8")
    with pytest.warns(UserWarning, match="several families.*'1_1'"):
        genotypes = kit.read_plink(tmp_path / "a.bed")
    gap = np.nan
    expected = [[2, 0, gap, 0, 0, 0], [0, gap, 1, 0, 0, 0], [0, 1, 1, gap, gap, 2]]
    assert_array_equal(values(genotypes).T, expected)
    assert genotypes.markers.reset_index().to_numpy().tolist() == [
        ["snp1", "1", 1, "G", "A"],
        ["NA", "X", 2, "1", "2"],
        ["s#3", "MT", 3000, "A", "C"],
    ]
    assert list(genotypes.samples.index) == ["1_1", "1_2", "1_3", "2_1", "2_2", "2_3"]
    assert_array_equal(genotypes.samples["phenotype"], [gap, gap, 2, 1, 2, 2])
    assert list(genotypes.samples["sex"].fillna("")[:3]) == ["male", "female", ""]


def test_repeated_and_absent_names_become_unique_whichever_allele_is_first(tmp_path):
    options = {"sid": ["a", "b", "b", ".", ".", ".", "."], "bp_position": [1, 2, 3, 4, 5, 5, 5]}
    expected = ["a", "b:1:2", "b:1:3", "1:4", "1:5:A:C", "1:5:A:G", "1:5:A:G#2"]
    for one, other in [("AAAAAAA", "GGGGCGG"), ("GGGGCGG", "AAAAAAA")]:
        write(tmp_path / "a", COUNTS.iloc[:, :7], allele_1=one, allele_2=other, **options)
        assert list(kit.read_plink(tmp_path / "a").markers.index) == expected


def without_lines(count):
    return lambda text: b"".join(text.splitlines(keepends=True)[count:])


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".bed", lambda content: content[:-5], "394 bytes.* take 399. It is truncated"),
        (".bed", lambda content: b"", "0 bytes.*It is truncated"),
        (".bed", lambda content: b"chr1\t" + content[5:], "does not start as"),
        (".fam", without_lines(9), "fits 41 to 44 samples, so the .fam file has the wrong length"),
        (".fam", without_lines(1), "wrong length: it lists 41 samples.*calls for more"),
        (".fam", lambda text: b"FID IID F M SEX P\n" + text, "wrong length: it lists 43 samples"),
        (".fam", lambda text: text.replace(b"101", b"100"), "'100' more than once"),
        (".fam", lambda text: b"", "cannot read.*6 fields"),
        (".bim", without_lines(2), "the .bim file should have 36 lines"),
        (".bim", lambda text: text[:-4], "line 36 .* is cut short"),
        (".bim", lambda text: text.replace(b"\t", b","), "1 field a line"),
        (".bim", lambda text: text.replace(b"\t7\t", b"\tseven\t"), "line 7 .*'seven'"),
    ],
)
def test_damaged_files_are_refused_with_the_cause(prefix, suffix, damage, message):
    path = prefix.with_name(prefix.name + suffix)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(kit.InputError, match=message):
        kit.read_plink(prefix)


def test_a_missing_file_or_library_is_named(prefix, monkeypatch):
    monkeypatch.setitem(sys.modules, "bed_reader", None)
    with pytest.raises(ImportError, match=r"\[plink\]"):
        kit.read_plink(prefix)
    prefix.with_name("cohort.v2.fam").unlink()
    with pytest.raises(kit.InputError, match=r"no file '[^']*cohort\.v2\.fam'\. .*--make-bed"):
        kit.read_plink(prefix)


def test_select_keeps_the_order_asked_and_takes_frequencies_in_the_samples_kept(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("kit._data.genotypes.CALLS_PER_PASS", 100)
    counts = COUNTS.mask(np.random.default_rng(1).random((N, D)) < 0.1)
    genotypes, ids = kit.read_plink(write(tmp_path / "a", counts)), [141, 103, 117, 116, 100, 122]
    rows = counts.loc[list(map(str, ids)), ::-1]
    expected = rows.loc[:, np.minimum(rows.mean(), 2 - rows.mean()) / 2 >= 0.35]
    chosen = pickle.loads(pickle.dumps(genotypes.select(ids, counts.columns[::-1], min_maf=0.35)))
    assert 0 < chosen.shape[1] < D and list(chosen.markers.index) == list(expected)
    assert_array_equal(values(chosen), expected)
    masked = genotypes.select((Y > 0)[::-1], np.arange(D) < 2)
    assert_array_equal(values(masked), counts.loc[Y > 0, ["rs0", "rs1"]])
    for arguments, message in [
        ({"markers": ["rs1", "RS2"]}, "Did you mean 'rs2'"),
        ({"samples": [True, False]}, "have 42 samples"),
        ({"min_maf": 5}, "0.05 for 5%"),
    ]:
        with pytest.raises(kit.InputError, match=message):
            genotypes.select(**arguments)


@pytest.mark.parametrize("kind", [str, int, float])
def test_a_series_is_matched_by_id_and_the_rest_are_counted(tmp_path, kind):
    padded = COUNTS.set_axis("00" + COUNTS.index) if kind is not str else COUNTS
    y = pd.concat([Y[3:], pd.Series({"7": 1.0, "8": 2.0})]).sample(frac=1, random_state=0)
    y.index = y.index.astype(kind)
    message = "Matched 39 samples.* 3 samples only in the genotypes.* 2 samples only in y"
    with pytest.warns(UserWarning, match=message):
        data = prepare(kit.read_plink(write(tmp_path / "a", padded)), y, offset=y[::-1] / 2)
    assert_allclose(data.y.values, Y[3:])
    assert_allclose(data.y.offset, Y[3:] / 2)
    assert_array_equal(data.design.rows_used, np.arange(N) >= 3)
    assert_allclose(
        data.problem.rows.features[:], prepare(COUNTS[3:], Y[3:]).problem.rows.features[:]
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.add_prefix("id"), "no sample id in common.*'id100'.*'100'"),
        (pd.Series(np.arange(200.0)), "just counts its rows"),
    ],
)
def test_a_series_that_cannot_be_matched_is_refused(genotypes, y, message):
    with pytest.raises(kit.InputError, match=message):
        kit.fit(genotypes, y)


def test_row_numbers_are_not_taken_for_ids_after_a_sort_or_a_filter(tmp_path):
    numbered = COUNTS.set_axis([str(1 + at) for at in range(N)])
    genotypes, y = kit.read_plink(write(tmp_path / "a", numbered)), Y.reset_index(drop=True)
    for each in (y.sort_values(), y[2:]):
        with pytest.raises(kit.InputError, match="rename_axis"):
            genotypes.join(each)
    by_id = y.set_axis(y.index + 1).sort_values()
    assert_array_equal(values(genotypes.join(by_id))[:, -1], Y)


def test_alleles_that_differ_only_in_case_are_flipped(tmp_path):
    first, swapped = (
        kit.read_plink(write(tmp_path / name, counts, allele_1=one * D, allele_2=other * D))
        for name, counts, one, other in [("a", COUNTS, "A", "a"), ("b", 2 - COUNTS, "a", "A")]
    )
    assert_array_equal(values(counting_as(first.markers, swapped)), COUNTS)


def test_joined_columns_are_matched_by_id_and_have_only_the_roles_named(genotypes):
    extra = {"sex": np.tile(["F", "M"], N // 2), "cage": np.arange(N) // 6, "weight": Y**2}
    traits = Y.to_frame().assign(**extra)[1:]
    with pytest.warns(UserWarning, match="1 sample only in the genotypes"):
        joined = genotypes.join(traits[::-1])
    options = {"covariates": "sex", "random": "cage", "pairs": kit.Between("sex", COUNTS.columns)}
    found = prepare(joined, "height", **options)
    expected = prepare(COUNTS[1:].join(traits.drop(columns="weight")), "height", **options)
    assert found.encoding.names == expected.encoding.names
    assert_array_equal(found.problem.rows.features[:], expected.problem.rows.features[:])
    assert_array_equal(found.problem.rows.random[0].level, expected.problem.rows.random[0].level)
    assert found.encoding.markers.equals(genotypes.markers)
    with pytest.raises(kit.InputError, match="'sex' twice"):
        joined.join(traits["sex"])


def test_a_kinship_frame_is_matched_by_id(genotypes):
    order = np.random.default_rng(2).permutation(N)
    matrix = pd.DataFrame(np.eye(N), *[COUNTS.index[order].astype(int)] * 2)
    rows = prepare(genotypes, Y, random=kit.Kinship(matrix)).problem.rows
    assert_array_equal(rows.random[0].level, np.argsort(order))


def test_missing_calls_follow_the_option(tmp_path):
    counts = COUNTS.copy()
    counts.loc["105", "rs3"] = np.nan
    genotypes = kit.read_plink(write(tmp_path / "a", counts))
    with pytest.raises(kit.InputError, match=r"missing call.*'rs3'.*'105'.*impute"):
        prepare(genotypes, Y)
    with pytest.warns(UserWarning, match="Dropped 1 of 42"):
        assert not prepare(genotypes, Y, missing="drop").design.rows_used[5]
    assert prepare(genotypes, Y, missing="impute").problem.rows.features[3][5] == pytest.approx(0)
    with pytest.warns(UserWarning, match="only in the genotypes"):
        assert prepare(genotypes, Y.drop("105")).design.rows_used.sum() == N - 1


def test_a_saved_fit_predicts_from_a_file_with_other_orders_and_swapped_alleles(fit, tmp_path):
    expected = fit.predict(COUNTS)
    assert np.corrcoef(expected["mean"], Y)[0, 1] > 0.9
    counts = COUNTS.iloc[::-1, ::-1].assign(rs1=lambda own: 2 - own["rs1"], other=1.0)
    is_swapped = counts.columns == "rs1"
    alleles = {
        "allele_1": np.where(is_swapped, "g", "a"),
        "allele_2": np.where(is_swapped, "a", "g"),
    }
    new = kit.read_plink(write(tmp_path / "new", counts, **alleles))
    pd.testing.assert_frame_equal(fit.predict(new), expected[::-1], check_names=False)
    assert_array_equal(values(new), counts)
    assert fit._analysis.data.encoding.markers.equals(
        kit.read_plink(write(tmp_path / "old")).markers
    )


def test_an_allele_that_no_new_sample_carries_need_not_be_named(fit, tmp_path):
    one = COUNTS[:1] * 0
    for other, count in [("G", 0), ("A", 2)]:
        new = kit.read_plink(write(tmp_path / "a", one, allele_1="0" * D, allele_2=other * D))
        assert_allclose(fit.predict(new), fit.predict(one + count))


def test_prediction_refuses_other_alleles_and_absent_markers(fit, genotypes, tmp_path):
    new = kit.read_plink(write(tmp_path / "new", allele_1="AT" + "A" * (D - 2)))
    with pytest.raises(kit.InputError, match=r"1 marker: 'rs1'.* T/G, and was A/G"):
        fit.predict(new)
    with pytest.raises(kit.InputError, match="lack 1 marker that the fit uses: 'rs0'"):
        fit.predict(genotypes.select(markers=COUNTS.columns[1:]))


def test_a_checkpoint_is_not_resumed_with_other_alleles(genotypes, tmp_path):
    kit.fit(genotypes, Y, checkpoint=tmp_path / "run.nc", **QUICK)
    other = kit.read_plink(write(tmp_path / "new", allele_1="T" * D))
    with pytest.raises(kit.InputError, match="other markers"):
        kit.fit(other, Y, checkpoint=tmp_path / "run.nc", **QUICK)


@pytest.mark.parametrize(("estimator", "y"), [(KITRegressor, Y), (KITClassifier, Y > 0)])
def test_an_estimator_fits_and_scores_by_id(genotypes, estimator, y):
    by_id = estimator(random_state=0, **QUICK).fit(genotypes, y[::-1])
    in_order = estimator(random_state=0, **QUICK).fit(COUNTS, y)
    assert by_id.score(genotypes, y[::-1]) == pytest.approx(in_order.score(COUNTS, y))


def test_large_genotypes_are_saved_at_two_bits_with_their_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    rng = np.random.default_rng(3)
    X = np.ma.masked_equal(rng.integers(4, size=(801, 1_000), dtype=np.int8), 3)
    fit = kit.fit(X, rng.normal(size=len(X)), missing="impute", pairs=False, **QUICK)
    fit.save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 0.75 * X.size
    saved = kit.load(tmp_path / "fit.nc")._analysis.data.problem.rows.features
    assert_array_equal(saved[:], fit._analysis.data.problem.rows.features[:])


def test_an_array_that_mostly_repeats_takes_little_room_in_a_file(tmp_path):
    rare = np.where(np.arange(200_000) % 1_000, 0.0, np.random.default_rng(0).normal(size=200_000))
    netcdf.write(tmp_path / "a.nc", 1, {"rare": rare})
    assert (tmp_path / "a.nc").stat().st_size < rare.nbytes / 10
    assert_array_equal(netcdf.read(tmp_path / "a.nc", 1).tree["rare"], rare)


def test_spike_and_slab_asks_for_little_memory_a_feature(monkeypatch):
    monkeypatch.setattr("kit._fitting.limits.allowance", lambda: memory.Allowance(2 * 10**9))
    admit(Options(prior=kit.SpikeAndSlab()), 200, 10**6, 10**12 // 2, is_compact=True)


def test_the_memory_that_is_asked_for_counts_bytes_as_bytes(monkeypatch):
    monkeypatch.setattr("kit._fitting.limits.allowance", lambda: memory.Allowance(4 * 10**9))
    options, y = Options(prior=kit.SpikeAndSlab()), np.arange(5_000)
    admit(options, *Inputs.read(np.broadcast_to(np.int8(0), (5_000, 200_000)), y, options).shape)
    with pytest.raises(kit.InputError, match=r"needs about 1[67]"):
        kit.fit(np.broadcast_to(0.0, (5_000, 200_000)), y, prior=options.prior, progress=False)


def test_nothing_makes_floats_of_all_the_markers_at_once(tmp_path, monkeypatch):
    rng, d, widths = np.random.default_rng(4), 6_000, []
    counts = pd.DataFrame(rng.choice([0, 1, 2, np.nan], (N, d), p=[0.33] * 3 + [0.01]), Y.index)
    traits = Y.to_frame().assign(age=rng.normal(size=N))
    genotypes = kit.read_plink(write(tmp_path / "a", counts.add_prefix("rs"))).join(traits)
    monkeypatch.setattr(columns, "COMPACT_VALUES", d)
    monkeypatch.setattr("kit._model.features.VALUES_PER_PASS", 100 * N)
    monkeypatch.setattr("kit._util.arrays.ELEMENTS_PER_CHUNK", 1_000 * N)
    blank, decoded = Features.blank, Features.__getitem__

    def watched_blank(d, n, coding=None):
        widths.append(d * (coding is None))
        return blank(d, n, coding)

    def watched_columns(features, columns):
        widths.append(len(np.unique(np.arange(len(features))[columns])))
        return decoded(features, columns)

    monkeypatch.setattr(Features, "blank", watched_blank)
    monkeypatch.setattr(Features, "__getitem__", watched_columns)
    features, path = [*genotypes.markers.index, "age"], tmp_path / "run.nc"
    options = {"features": features, "random": kit.Kinship(), "missing": "impute"}
    kit.fit(genotypes, "height", checkpoint=path, **options, **QUICK)
    fit = kit.load(path)
    str(fit), fit.predict(genotypes), fit.random_effects("kinship"), fit.variance_explained()
    assert 0 < max(widths) < 0.8 * d  # a list of candidate pairs has up to 4,096
