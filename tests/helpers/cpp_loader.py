"""Runs a SavedModel through TensorFlow's C++ loader, as TF Serving does.

`serve` and `run_job` start this file as a script. That process never imports TensorFlow: it calls
the wheel's shared library through ctypes.
"""

import ctypes
import importlib.util
import os
import pickle
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

TF_FLOAT, TF_INT32, TF_STRING, TSTRING_BYTES = 1, 3, 7, 24


def read_signatures(directory):
    from tensorflow.core.protobuf import saved_model_pb2

    saved = saved_model_pb2.SavedModel.FromString((Path(directory) / "saved_model.pb").read_bytes())
    return saved.meta_graphs[0].signature_def


def run_job(job, calls, **options):
    """Run `job` of this file on `calls`: each a directory, a signature name and its inputs."""
    signatures = {
        directory: read_signatures(directory) for directory in {call[0] for call in calls}
    }

    def by_tensor_name(directory, name, request):
        inputs, outputs = signatures[directory][name].inputs, signatures[directory][name].outputs
        feeds = [(inputs[key].name, inputs[key].dtype, x) for key, x in request.items()]
        return (
            str(directory),
            feeds,
            {key: x.name for key, x in outputs.items() if x.dtype != TF_STRING},
        )

    task = (job, [by_tensor_name(*call) for call in calls], options)
    command, logging = [sys.executable, __file__], os.environ | {"TF_CPP_MIN_LOG_LEVEL": "1"}
    done = subprocess.run(command, input=pickle.dumps(task), capture_output=True, env=logging)
    assert done.returncode == 0, done.stderr.decode()
    # A graph that the optimizer gives up on still runs, but slowly.
    assert b"optimization failure" not in done.stderr, done.stderr.decode()
    return pickle.loads(done.stdout)


def serve(directory, calls):
    """Return, for each call, a dict of its numeric outputs or else the text of its error."""
    return run_job("answer", [(directory, *call) for call in calls])


class Port(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Session:
    def __init__(self, directory):
        wheel = Path(importlib.util.find_spec("tensorflow").origin).parent
        ctypes.CDLL(str(next(wheel.glob("libtensorflow_framework.*"))), ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(str(next(wheel.glob("libtensorflow_cc.*"))))
        self.graph = self.call("TF_NewGraph")
        options, tags = self.call("TF_NewSessionOptions"), (c_char_p * 1)(b"serve")
        self.session = self.checked(
            "TF_LoadSessionFromSavedModel",
            options,
            None,
            directory.encode(),
            tags,
            1,
            self.graph,
            None,
        )

    def call(self, name, *args, returns=c_void_p):
        function = getattr(self.library, name)
        function.restype = returns
        result = function(*args)
        return c_void_p(result) if returns is c_void_p else result

    def checked(self, name, *args):
        status = self.call("TF_NewStatus")
        try:
            result = self.call(name, *args, status)
            if self.call("TF_GetCode", status, returns=c_int):
                raise RuntimeError(self.call("TF_Message", status, returns=c_char_p).decode())
            return result
        finally:
            self.call("TF_DeleteStatus", status)

    def ports(self, tensor_names):
        pairs = [name.rsplit(":", 1) for name in tensor_names]
        ports = [
            Port(self.call("TF_GraphOperationByName", self.graph, operation.encode()), int(index))
            for operation, index in pairs
        ]
        return (Port * len(ports))(*ports)

    def to_tensor(self, values, dtype):
        array = np.array(values, object if dtype == TF_STRING else np.float32, order="C")
        size = array.size * TSTRING_BYTES if dtype == TF_STRING else array.nbytes
        shape = (c_int64 * array.ndim)(*array.shape)
        tensor = self.call("TF_AllocateTensor", dtype, shape, array.ndim, c_size_t(size))
        address = self.call("TF_TensorData", tensor).value
        if dtype == TF_FLOAT and size:
            ctypes.memmove(address, array.ctypes.data, size)
        for index, text in enumerate(array.flat if dtype == TF_STRING else ()):
            slot = c_void_p(address + index * TSTRING_BYTES)
            data = text if isinstance(text, bytes) else text.encode()
            self.call("TF_StringInit", slot)
            self.call("TF_StringCopy", slot, data, c_size_t(len(data)))
        return tensor

    def to_array(self, address):
        tensor = c_void_p(address)
        axes = range(self.call("TF_NumDims", tensor, returns=c_int))
        shape = [self.call("TF_Dim", tensor, axis, returns=c_int64) for axis in axes]
        dtype = {TF_FLOAT: "f4", TF_INT32: "i4"}[self.call("TF_TensorType", tensor, returns=c_int)]
        data = ctypes.string_at(self.call("TF_TensorData", tensor), 4 * int(np.prod(shape)))
        self.call("TF_DeleteTensor", tensor)
        return np.frombuffer(data, dtype).reshape(shape)

    def prepare(self, feeds, fetches):
        """Build the input tensors, and return a function that runs them."""
        inputs, outputs = self.ports(feed[0] for feed in feeds), self.ports(fetches.values())
        tensors = (c_void_p * len(feeds))(*(self.to_tensor(x, dtype) for _, dtype, x in feeds))

        def run():
            results = (c_void_p * len(fetches))()
            fed, fetched = (inputs, tensors, len(feeds)), (outputs, results, len(fetches))
            self.checked("TF_SessionRun", self.session, None, *fed, *fetched, None, 0, None)
            return dict(zip(fetches, map(self.to_array, results), strict=True))

        return run


def answer(runs):
    answers = []
    for run in runs:
        try:
            answers.append(run())
        except RuntimeError as error:
            answers.append(str(error))
    return answers


def latency(runs, seconds, rounds=8):
    """Return the milliseconds of warm runs of each call. They take turns, to share any drift."""
    timings = [[] for _ in runs]
    for _ in range(rounds):
        for run, times in zip(runs, timings, strict=True):
            run()
            end = time.perf_counter() + seconds / rounds
            while (start := time.perf_counter()) < end:
                run()
                times.append(1000 * (time.perf_counter() - start))
    return timings


def soak(runs, seconds, threads):
    """Call from several threads at once, in three rounds.

    Returns the number of calls, their largest difference from a lone call, and the KiB in use
    after each round.
    """
    expected = [run() for run in runs]

    def keep_calling(_):
        calls, largest, end = 0, 0.0, time.monotonic() + seconds / 3
        while time.monotonic() < end:
            for run, alone in zip(runs, expected, strict=True):
                gaps = [np.abs(x - alone[name]).max() for name, x in run().items()]
                calls, largest = calls + 1, np.max([largest, *gaps])
        return calls, largest

    results, memory = [], []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(3):
            results += pool.map(keep_calling, range(threads))
            memory.append(
                int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            )
    calls, gaps = zip(*results, strict=True)
    return sum(calls), np.max(gaps), memory


def main():
    job, calls, options = pickle.load(sys.stdin.buffer)
    sessions = {directory: Session(directory) for directory in {call[0] for call in calls}}
    result = globals()[job](
        [sessions[directory].prepare(*call) for directory, *call in calls], **options
    )
    assert "tensorflow" not in sys.modules
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main()
