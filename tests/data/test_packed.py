"""Hard calls stay at two bits, where they were read, and give the features of their floats."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kit
from kit._data import columns, predictors
from kit._data.prepare import Inputs, prepare
from kit._fitting import limits
from kit._io import schema
from kit._model.features import Features
from kit._model.packed import PackedCodes
from kit._options import Options
from kit._util.memory import Allowance
from kit._util.moments import summarise, summarise_counts
from tests.data.test_genotypes import write
from tests.data.test_imputation import linked, masked

N, D = 203, 240
EVERY_ROW, SOME_ROWS = np.arange(N), np.random.default_rng(0).permutation(N)[:150]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Half of the markers have so many gaps that their neighbours fill them."""
    counts = masked(linked(N, D), np.where(np.arange(D) % 2, 0.1, 0.005))
    counts[:, 3] = 1
    frame = pd.DataFrame(counts, list(map(str, range(N)))).add_prefix("rs")
    genotypes = kit.read_plink(write(tmp_path_factory.mktemp("cohort") / "a", frame))
    frame["age"] = np.random.default_rng(2).normal(50, 10, N)
    return genotypes.join(frame["age"]), frame


@pytest.fixture(params=[EVERY_ROW, EVERY_ROW[:-2], SOME_ROWS], ids=["all", "first", "some"])
def packed_and_plain(cohort, request, monkeypatch):
    monkeypatch.setattr(predictors, "MOST_PRODUCTS", 0)
    genotypes, frame = cohort[0], cohort[1].iloc[request.param]
    y, options = np.arange(len(frame)), {"features": [*frame], "curves": ["age"]}
    with pytest.warns(UserWarning, match="constant column: 'rs3'"):
        plain = prepare(frame, y, missing="impute", **options).problem.rows.features
        monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
        data = prepare(genotypes.select(frame.index), y, missing="impute", **options)
    return data.problem.rows.features, plain[:]


def test_features_share_the_calls_and_have_the_values_of_floats(cohort, packed_and_plain):
    packed, plain = packed_and_plain
    codes, vectors = packed.storage[0], np.random.default_rng(0).normal(size=(3, plain.shape[1]))
    assert codes.calls is cohort[0]._calls.packed and 0 < len(codes.gaps) < 0.06 * plain.size
    for index in (slice(None), 4, -1, [242, 0, 7], np.array([[1, 2], [240, 5]]), np.arange(0)):
        assert_allclose(packed[index], plain[index], atol=1e-12)
    for rows in (slice(5, 90), [9, 3, 3], plain[0] > 0):
        assert_allclose(packed.of_rows(rows)[:], plain[:, rows], atol=1e-12)
        assert_allclose(packed.of_rows(rows).of_rows([2, 0])[:], plain[:, rows][:, [2, 0]])
    some = np.array([241, 6, 5, 0])
    assert_array_equal(packed.of_columns(some)[:], packed[some])
    assert_array_equal(packed.as_float32(some), packed[some].astype(np.float32), strict=True)
    assert_allclose(packed.project(vectors), vectors @ plain.T, atol=1e-10)
    assert_allclose(packed.project(vectors, slice(7, 99), True), vectors @ plain[7:99].T, atol=1e-4)


def test_jax_reads_the_calls_in_place_and_pads_them_with_zeros(packed_and_plain):
    packed, plain = packed_and_plain
    whole = packed.with_padding()
    expected = np.pad(plain, [(0, more) for more in np.subtract(whole.shape, plain.shape)])
    assert_allclose(whole[:], expected, atol=1e-12)
    with jax.enable_x64():
        sent = jax.device_put(whole)
        assert_allclose(jax.jit(Features.__getitem__)(sent, np.arange(256)), expected, atol=1e-12)
    if jax.default_backend() == "cpu":
        address = packed.storage[0].calls.ctypes.data
        assert sent.storage[0].calls.unsafe_buffer_pointer() == address


def test_a_file_or_a_pickle_has_the_calls_that_are_used_and_no_others(packed_and_plain):
    packed, plain = packed_and_plain
    d, n = plain.shape
    for copy in schema._features(schema._features_tree(packed)), pickle.loads(pickle.dumps(packed)):
        assert_array_equal(copy[:], packed[:])
        bits = np.unpackbits(copy.storage[0].calls, axis=1, bitorder="little")
        assert bits.shape == (d, 8 * -(-n // 4)) and not bits[:, 2 * n :].any()


def test_the_calls_of_a_sample_that_is_left_out_are_not_kept_in_the_last_byte():
    codes = PackedCodes.whole(np.array([[0b10_01_10_01]], np.uint8), 4).of_rows(slice(3))
    assert codes.detached().calls.tolist() == [[0b00_01_10_01]]


def test_genotypes_that_have_been_read_travel_without_a_second_copy(cohort):
    calls = cohort[0].select(np.arange(N) > 0)._calls
    size = len(pickle.dumps(calls))
    calls.counts([0])
    assert len(pickle.dumps(calls)) == size


def test_a_joined_feature_does_not_keep_the_calls_of_a_marker_that_is_left_out(cohort, monkeypatch):
    monkeypatch.setattr(columns, "COMPACT_VALUES", 0)
    data = prepare(cohort[0], np.arange(N), features=[*cohort[1]][4:], missing="impute")
    codes = data.problem.rows.features.storage[0]
    assert codes.calls is cohort[0]._calls.packed and codes.markers.min() == 4


def test_the_memory_that_is_asked_for_counts_a_call_as_two_bits(cohort, monkeypatch):
    monkeypatch.setattr(limits, "allowance", lambda: Allowance(25 * 10**8))
    options = Options(prior=kit.SpikeAndSlab())
    shape = Inputs.read(cohort[0], np.arange(N), options).shape
    limits.admit(options, *shape._replace(rows=20_000, features=100_000))


def test_packed_features_are_read_as_the_file_format_says():
    calls = np.array([[0b11_10_01_00, 0b11], [0b11_10_11_01, 0b11]], np.uint8)
    fine = {"columns": np.array([False, True]), "filled": np.array([40, -128, 5], np.int8)}
    coding = {"center": np.zeros(2), "spread": np.array([1.0, 32]), "fill": np.array([0.5, 16])}
    tree = {"packed": {"calls": calls, "rows": 5, "fine": fine}, "coding": coding, "uncoded": None}
    assert schema._features(tree)[:].tolist() == [[0, 1, 2, 0.5, 0.5], [1, 1.25, 2, 0.5, 5 / 32]]
    fine["filled"] = fine["filled"][:2]
    with pytest.raises(ValueError, match="do not match"):
        schema._features(tree)


def test_counts_are_summarised_as_any_values_are():
    counts = masked(linked(30, 8).T, 0.2)
    counts[0], counts[1], counts[2] = 2, counts[1].clip(1), 2 * (counts[2] > 0)
    counts[3, 1:] = np.nan
    counts[3, 0] = 1
    for found, expected in zip(summarise_counts(counts.copy()), summarise(counts), strict=True):
        assert_allclose(found, expected, atol=1e-14)


def test_preparing_takes_far_less_room_than_a_second_copy_of_the_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK_VALUES", 2**14)
    n, d = 8_000, 1_000
    counts = np.random.default_rng(0).integers(3, size=(n, d), dtype=np.int8)
    frame = pd.DataFrame(counts, list(map(str, range(n)))).add_prefix("rs")
    genotypes, y = kit.read_plink(write(tmp_path / "a", frame)), np.arange(n, dtype=float)
    y[::10] = np.nan
    with pytest.warns(UserWarning, match="Dropped 800"):
        prepare(genotypes, y, missing="drop")  # which loads the compiled code
        tracemalloc.start()
        prepare(genotypes, y, missing="drop")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * n * d / 4
