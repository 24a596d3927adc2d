"""`tensorlift.Model`, in processes that cannot import TensorFlow."""

import textwrap

import pytest

from batch_support import CLASSIFIER, REGRESSION, ROOT, affine_graph

PRELUDE = f"""
import sys
sys.modules["tensorflow"] = None
import numpy as np
import pytest
import tensorlift
from numpy.testing import assert_allclose, assert_array_equal
CLASSIFIER, REGRESSION, REPORTS = {CLASSIFIER!r}, {REGRESSION!r}, {str(ROOT / "tests/conformance/reports")!r}
"""


@pytest.fixture
def check(python, tmp_path):
    """Runs a script, whose own assertions decide."""
    (tmp_path / "affine.pbtxt").write_text(affine_graph())
    return lambda source: python(PRELUDE + textwrap.dedent(source))


def test_any_array_like_gives_the_same_answer(check):
    check("""
        model = tensorlift.Model("affine.pbtxt")
        x = np.arange(24, dtype="float32").reshape(2, 3, 4)
        unaligned = np.frombuffer(b"-" + x.tobytes(), "float32", offset=1).reshape(x.shape)
        forms = [x, np.asfortranarray(x), x.astype(">f4"), x.astype("float64"), x.astype("int64")]
        forms += [x.tolist(), unaligned, x[::-1, :, ::2], x[:0], np.float32(3), 3, np.broadcast_to(x, (2, 2, 3, 4))]
        for form in forms:
            wanted = np.asarray(2 * np.asarray(form, "float32") + 1)
            assert_array_equal(model.run({"x": form}, ["y"])["y"], wanted, strict=True)
        assert list(model.run({"x": x})) == list(model.signature().outputs) == ["y"]
        assert list(model.run({"x": x}, ["y", "scaled:0"])) == ["y", "scaled:0"]
        assert tensorlift.stats()["launches"] > len(forms) and tensorlift.stats()["fallbacks"] == 0
    """)


def test_every_dtype_comes_back_as_it_went_in(check):
    check("""
        import ml_dtypes
        special = {"float16": "half", "float32": "float", "float64": "double"}
        names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 bfloat16 complex64 complex128"
        for name in [*names.split(), *special]:
            dtype = f"value {{ type: DT_{special.get(name, name).upper()} }}"
            with open("pass.pbtxt", "w") as file:
                file.write(f'node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" {dtype} }} }}')
            x = np.array([0, 1, 3]).astype(name)
            assert_array_equal(tensorlift.Model("pass.pbtxt").run({"x": x}, "x")["x"], x, strict=True)
    """)


def test_results_are_the_callers_own_and_large_arrays_are_not_copied(check):
    check("""
        import resource
        model = tensorlift.Model("affine.pbtxt")
        x = np.ones(3, "float32")
        references = sys.getrefcount(x)
        for name in ("x", "shift", "y"):
            first = model.run({"x": x}, [name])[name]
            wanted = first.copy()
            first[...] = -7
            assert_array_equal(model.run({"x": x}, [name])[name], wanted)
        assert sys.getrefcount(x) == references

        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        x = np.ones(1 << 25, "float32")
        before = peak()
        y = model.run({"x": x}, ["y"])["y"]
        assert peak() - before < 1.5 * x.nbytes
        del model
        assert y[-1] == 3
    """)


def test_signatures_are_open_to_inspection(check):
    check("""
        from tensorlift import Signature, TensorSpec
        model = tensorlift.Model(REGRESSION)
        assert list(model.signatures) == ["serving_default", "train"]
        rows, column = TensorSpec("float32", (None, 8)), TensorSpec("float32", (None,))
        assert model.signature() == Signature({"x": rows}, {"y": column})
        assert model.signatures["train"].inputs["rate"].shape == ()
        assert tensorlift.Model("affine.pbtxt").signature().inputs["x"].shape is None
    """)


def test_errors_are_typed_and_name_their_cause(check):
    check("""
        import json, pickle
        from tensorlift import InputError, Model, ModelError, OpError
        with pytest.raises(ModelError, match="missing.pb"):
            Model("missing.pb")
        model, x = Model(CLASSIFIER), np.ones((1, 8), "float32")
        for inputs, more, message in [
            (x, {}, "as in {'x': ...}"),
            ({}, {}, "'x' is missing"),
            ({"z": x}, {}, "'z' is unknown"),
            ({"x": x[0]}, {}, r"expected float32\\[\\?,8\\]"),
            ({"x": x * np.float64(1e300)}, {}, "float32 cannot hold"),
            ({"x": "text"}, {}, "'x': expected numbers"),
            ({"x": None}, {}, "'x': expected numbers"),
            ({"x": [[1], [2, 3]]}, {}, "input 'x'"),
            ({"x": x}, {"outputs": ["nothing"]}, "'nothing' is unknown"),
            ({"x": x}, {"signature": "other"}, "no signature 'other'"),
        ]:
            with pytest.raises(InputError, match=message):
                model.run(inputs, **more)

        folder = f"{REPORTS}/gather_out_of_range"
        case = json.load(open(f"{folder}/case.json"))
        inputs = {name: np.load(f"{folder}/{file}") for name, file in case["inputs"].items()}
        with pytest.raises(OpError) as caught:
            Model(f"{folder}/{case['model']}").run(inputs, list(case["outputs"]))
        copy = pickle.loads(pickle.dumps(caught.value))
        assert copy.node == case["error"] and str(copy).startswith(f"node '{copy.node}'")
    """)


def test_threads_share_a_model_and_run_without_the_gil(check):
    check("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        model = tensorlift.Model("affine.pbtxt")

        def run(n):
            x = np.full(1 + n % 4, n, "float32")
            assert_array_equal(model.run({"x": x}, ["y"])["y"], 2 * x + 1)

        run(0)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(run, range(400)))
        assert tensorlift.stats()["compilations"] == 2

        # With no forced switches, the other thread gets a turn only if `run` lets go of the GIL.
        sys.setswitchinterval(1e6)
        gate, turns, x = threading.Lock(), [], np.ones(1 << 20, "float32")
        gate.acquire()
        threading.Thread(target=lambda: turns.append(gate.acquire()), daemon=True).start()
        gate.release()
        assert any(model.run({"x": x}, ["y"]) and turns for _ in range(1000))
    """)


def test_a_pickle_carries_the_model_and_what_it_has_learnt(check):
    check("""
        import multiprocessing, os, pickle
        model, x = tensorlift.Model(os.path.relpath(REGRESSION)), np.eye(8, dtype="float32")
        untrained = pickle.dumps(model)
        model.run({"x": x, "y": np.arange(8), "rate": 4}, signature="train")
        os.chdir("/")
        assert not pickle.loads(untrained).run({"x": x})["y"].any()
        twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
        assert_allclose(twice.run({"x": x})["y"], np.arange(8))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for results in pool.map(model.run, [{"x": x}] * 4):
                assert_allclose(results["y"], np.arange(8))
    """)


@pytest.mark.parametrize("mode", ["eager", "background"])
def test_a_child_forked_at_any_moment_runs_models(check, mode):
    check(f"""
        import itertools, os, signal, threading
        tensorlift.configure(compile={{"mode": "{mode}"}})
        model, stop = tensorlift.Model(REGRESSION), threading.Event()

        def use(rows):
            x = np.ones((rows, 8), "float32")
            model.run({{"x": x, "y": np.zeros(rows), "rate": 0}}, signature="train")
            assert not model.run({{"x": x}})["y"].any()

        def keep_busy(sizes):
            while not stop.is_set():
                use(next(sizes))

        sizes = [itertools.repeat(1), itertools.repeat(1), itertools.count(1)]
        threads = [threading.Thread(target=keep_busy, args=[x], daemon=True) for x in sizes]
        for thread in threads:
            thread.start()
        for _ in range(100):
            if not (child := os.fork()):
                signal.alarm(60)
                use(1)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        for thread in threads:
            thread.join()
    """)


def test_a_saved_model_is_verified_and_packed_as_it_loads(python, check):
    python("""
        import keras, numpy as np

        keras.utils.set_random_seed(0)
        inputs = keras.Input((6, 128), name="x")
        x = keras.layers.Conv1D(128, 3)(inputs)
        x = keras.layers.MultiHeadAttention(4, 32)(x, x)
        x = keras.layers.Dense(4001)(keras.layers.Flatten()(x))
        model, x = keras.Model(inputs, x), np.random.default_rng(0).random((3, 6, 128), "f")
        model.export("model")
        np.savez("case.npz", x=x, y=model(x), kernel=model.layers[-1].kernel)
    """)
    check("""
        import pathlib
        case, shard = np.load("case.npz"), next(pathlib.Path("model").rglob("*.data-*"))
        model, sound = tensorlift.Model("model"), shard.read_bytes()

        # Its last row, which another task reads than its first.
        at = sound.index(case["kernel"][-1].tobytes())
        shard.write_bytes(sound.replace(sound[at : at + 64], bytes(64)))
        with pytest.raises(tensorlift.ModelError, match="checksum does not match"):
            tensorlift.Model("model")

        for rows in 3, 1, 2:
            (y,) = model.run({"x": case["x"][:rows]}).values()
            assert_allclose(y, case["y"][:rows], atol=1e-5)
        assert {it["weight_bytes"] for it in tensorlift.stats(per_cluster=True)["per_cluster"]} == {0}
    """)


def test_a_graph_loads_from_a_pipe(check):
    check("""
        import os
        out, into = os.pipe()
        with open(into, "wb") as pipe, open(CLASSIFIER, "rb") as file:
            pipe.write(file.read())
        piped, plain = (tensorlift.Model(path).run({"x": np.ones((2, 8))}) for path in (f"/dev/fd/{out}", CLASSIFIER))
        assert_array_equal(piped["probabilities"], plain["probabilities"])
    """)
