"""Shared memory, traces in the process and repeatability.

Tests that change the process for good, or need it untouched, run in one of their own.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(4, 16)
ROW = np.ones((1, 16), np.float32)


def aligned(shape):
    """An array that TensorFlow borrows instead of copying."""
    raw = np.zeros(np.prod(shape) + 16, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


def close(got, want):
    assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_random_stateful_programs_see_tensorflows_values(execute):
    done = execute(sys.executable, Path(__file__).with_name("stateful_programs.py"), 0, 40)
    found = json.loads(done.stdout)
    assert (found["programs"], found["wrong"]) == (400, [])
    assert found["launches"] > 1000


@pytest.mark.parametrize("view", ["whole", "slice", "through a launch"])
def test_a_variable_on_borrowed_memory_is_read_anew(tf, expect, view):
    array = aligned((32 if view == "slice" else 16, 16))
    borrowed = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    if view == "slice":
        borrowed, array = borrowed[16:], array[16:]
    elif view == "through a launch":
        both = tf.function(lambda x: (tf.reshape(x, [-1]), tf.tanh(tf.reshape(x, [-1]) * 2.0)))
        borrowed = tf.reshape(both(borrowed)[0], [16, 16])
    weights = tf.Variable(borrowed)
    layer = tf.function(lambda x: tf.tanh(x @ weights))
    with expect(launches=3):
        for _ in range(3):
            array += np.eye(16, dtype=np.float32)
            close(layer(X), np.tanh(X @ array))


def test_ordinary_variables_stay_prepared(python):
    source = """
        import numpy as np, tensorflow as tf, tensorlift

        # About one in four of these adopts a private NumPy array, and one gets a launch's result.
        weights = [tf.Variable(np.eye(16, dtype="f") * (1 + at / 99)) for at in range(40)]
        weights[0].assign(tf.function(lambda x: tf.tanh(x * 2.0 + 1.0))(weights[1]))

        @tf.function(autograph=False)
        def model(x):
            for weight in weights:
                x = tf.tanh(x @ tf.sin(weight))
            return x

        model(tf.ones([4, 16]))
        clusters = tensorlift.stats(per_cluster=True)["per_cluster"]
        assert sum(cluster["weight_bytes"] for cluster in clusters) >= 40 * 16 * 16 * 4

        # A graph may write to a variable's buffer in place.
        rows = tf.ones([16, 16])
        write = tf.function(lambda: tf.raw_ops.InplaceSub(x=weights[-1], i=range(16), v=rows))
        write()
        x = tf.ones([4, 16])
        np.testing.assert_allclose(model(x), model.python_function(x), rtol=1e-4)
    """
    python(source)


@pytest.mark.parametrize("rows, unpacked", [(1, 7), (5, 7), (33, 0)])
def test_a_huge_weight_times_few_rows_is_packed_once_it_is_called_often(python, rows, unpacked):
    python(f"""
        import numpy as np, tensorflow as tf, tensorlift

        rng = np.random.default_rng(0)
        weight, x = rng.random((3000, 3001), "f") - 0.5, rng.random(({rows}, 3000), "f")
        variable = tf.Variable(weight)
        model = tf.function(lambda x: tf.nn.relu(x @ variable + 1.0))
        first = None
        for call in range(16):
            y = model(x).numpy()
            first = y if first is None else first
            np.testing.assert_array_equal(y, first)
            (cluster,) = tensorlift.stats(per_cluster=True)["per_cluster"]
            assert cluster["compilations"] == 1 + (0 < {unpacked} <= call), call
            assert call >= {unpacked} or cluster["weight_bytes"] == 0
        # Each thread reports it only when its own launches have doubled.
        assert cluster["weight_bytes"] >= weight.nbytes
        np.testing.assert_allclose(first, np.maximum(x @ weight + 1, 0), atol=1e-3)
    """)


def test_a_result_shares_memory_only_where_tensorflows_does(tf, plain, expect):
    weights = tf.Variable(X)

    def body(x):
        y = tf.tanh(x * 2.0)
        copies = [tf.raw_ops.Snapshot(input=value) for value in (x, y, weights)]
        views = [tf.reshape(value, [1, 4, 16]) for value in (x, y)]
        return [y, *copies, *views, tf.tanh(weights) * 2.0]

    def after_overwriting_each_result():
        function, seen = tf.function(body), []
        for target in range(7):
            x = tf.constant(X)
            results = [tf.reshape(result, X.shape) for result in function(x)]
            tf.raw_ops.InplaceAdd(x=results[target], i=[0], v=ROW)
            seen.append([x.numpy(), weights.numpy(), *(result.numpy() for result in results)])
        return seen

    with plain():
        want = after_overwriting_each_result()
    with expect(launches=14):
        close(after_overwriting_each_result(), want)


def test_a_copy_of_a_reference_variable_keeps_its_value(tf, expect):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        variable = v1.Variable(X, use_resource=False)
        old = variable + 0.0
        change = v1.assign_add(variable, tf.tanh(old) * 2.0) - old
        session.run(variable.initializer)
        with expect() as grown:
            close(session.run([old, change]), [X, np.tanh(X) * 2])
    assert grown["launches"] > 0


@pytest.mark.parametrize("name", [b"graph_to_optimize", b"tf_graph"])
def test_a_converter_gets_no_launch_whatever_the_devices(tf, name):
    from tensorflow.python.grappler import tf_optimizer

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, tf.device("/job:localhost/replica:0/task:0/cpu:0"):
        x = v1.placeholder(tf.float32, X.shape)
        y = tf.tanh(x * 2.0) + tf.sigmoid(x)
        graph.add_to_collection("train_op", y.op)
        optimized = tf_optimizer.OptimizeGraph(
            v1.ConfigProto(), v1.train.export_meta_graph(), graph_id=name
        )
        with v1.Session() as session:
            lite = v1.lite.TFLiteConverter.from_session(session, [x], [y]).convert()
    assert b"Tensorlift" not in optimized.SerializeToString() + lite


def test_a_fallback_leaves_the_pool_of_sessions_alone(python):
    source = """
        import threading, tensorflow as tf, tensorlift
        from concurrent.futures import ThreadPoolExecutor

        function = tf.function(lambda x: tf.tanh(x * 2.0 + 1.0))
        function(tf.ones(3))
        tensorlift.disable()
        function(tf.ones(3))
        assert tensorlift.stats()["fallbacks"] == 1

        barrier, v1 = threading.Barrier(3, timeout=60), tf.compat.v1
        with tf.Graph().as_default():
            meet = v1.py_func(barrier.wait, [], tf.int64)
            session = v1.Session(config=v1.ConfigProto(inter_op_parallelism_threads=3))
        assert sorted(ThreadPoolExecutor(3).map(session.run, [meet] * 3)) == [0, 1, 2]
    """
    python(source)


@pytest.fixture
def determinism(tf):
    from tensorflow.python.framework import config

    config.enable_op_determinism()
    yield
    config.disable_op_determinism()


@pytest.mark.parametrize("policy", [{"recompile_limit": 1}, {"mode": "background"}])
def test_determinism_overrides_the_compile_policy(tf, tensorlift, expect, determinism, policy):
    scale = 3.0 + len(str(policy))
    function = tf.function(
        lambda x: tf.reduce_sum(x * scale), input_signature=[tf.TensorSpec([None, 16])]
    )
    tensorlift.configure(compile=policy)
    try:
        with expect(launches=4):
            for rows in range(1, 5):
                function(X[:rows])
    finally:
        tensorlift.configure(compile=dict.fromkeys(policy))


def test_determinism_keeps_the_bits_while_weights_change(tf, determinism):
    rng = np.random.default_rng(0)
    start, x = (rng.normal(size=shape).astype("f") for shape in [(300, 40), (1, 300)])
    weights, shared = tf.Variable(start), aligned(start.shape)
    shared[:] = start

    @tf.function
    def step(x):
        y = x @ weights
        weights.assign_sub(tf.transpose(x) * y * 0.01)
        return y

    predict = tf.function(lambda x: x @ weights * 0.5 + 1.0)
    for function in (predict, step):
        answers = []
        for value in [start] * 6 + [tf.experimental.dlpack.from_dlpack(shared.__dlpack__())]:
            weights.assign(value)
            answers.append(function(x).numpy().tobytes())
        assert len(set(answers)) == 1


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_unsorted_top_k_has_tensorflows_order(tf, tensorlift, tmp_path, dtype):
    scores = np.random.default_rng(0).integers(0, 30, (20, 50)).astype(dtype)

    def body(x):
        return [tf.math.top_k(x * 2 + 1, k, sorted=False)[1] for k in (1, 2, 5, 8, 49, 50)]

    want, function = body(scores), tf.function(body).get_concrete_function(scores)
    tf.io.write_graph(function.graph, str(tmp_path), "top.pb", as_text=False)
    names = [output.name for output in function.outputs]
    standalone = tensorlift.Model(tmp_path / "top.pb").run({"x": scores}, outputs=names)
    for name, got, expected in zip(names, function(scores), want, strict=True):
        assert_array_equal(got, expected)
        assert_array_equal(standalone[name], expected)


def test_argmax_and_argmin_pass_over_nan(tf, expect):
    rng = np.random.default_rng(0)
    scores = rng.choice(np.float32([np.nan, np.nan, -np.inf, np.inf, 0, 1]), (64, 4))

    def body(x):
        return [tf.argmax(x * 2.0, 1) + 1, tf.argmin(x * 2.0, 1) + 1]

    with expect() as grown:
        assert_array_equal(tf.function(body)(scores), body(scores))
    assert grown["launches"] > 0


# Makes `TF_Version` name a release of the future, before the plugin first asks.
FUTURE_TENSORFLOW = """
import ctypes, mmap, os, tensorflow

ask = ctypes.CDLL("libtensorflow_cc.so.2", os.RTLD_NOLOAD).TF_Version
ask.restype = ctypes.c_void_p
page = ctypes.c_void_p(ask() // mmap.PAGESIZE * mmap.PAGESIZE)
access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
assert ctypes.CDLL(None).mprotect(page, 2 * mmap.PAGESIZE, access) == 0
ctypes.memmove(ask(), b"9", 1)
"""


def test_an_unknown_tensorflow_gets_the_safe_side_and_doctor_says_so(
    python, cli, environment, tmp_path
):
    (tmp_path / "future").mkdir()
    (tmp_path / "future/sitecustomize.py").write_text(FUTURE_TENSORFLOW)
    path = ":".join(filter(None, [str(tmp_path / "future"), environment.get("PYTHONPATH")]))
    source = """
        import numpy as np, tensorflow as tf, tensorlift

        weights = tf.Variable(tf.eye(16))
        spec = tf.TensorSpec([None, 16])
        layer = tf.function(lambda x: tf.abs(x @ weights) + 1.0, input_signature=[spec])
        for rows in range(1, 4):
            np.testing.assert_array_equal(layer(tf.ones([rows, 16])), np.full((rows, 16), 2))
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.compat.v1.placeholder(tf.float32)
            assert session.run(tf.abs(x * 2.0 - 7.0) + x, {x: 1.0}) == 6
        found = tensorlift.stats(per_cluster=True)
        assert (found["launches"], found["fallbacks"]) == (3, 0)
        assert [cluster["weight_bytes"] for cluster in found["per_cluster"]] == [0]
    """
    python(source, env={"PYTHONPATH": path, "TENSORLIFT_COMPILE": "background"})
    found = cli("doctor", "--python", sys.executable, env={"PYTHONPATH": path}).stdout
    assert "whose internals it does not know" in found
