"""TensorFlow Recommenders needs legacy Keras, so each test here starts a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def python(*arguments, **variables):
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_training_and_exporting():
    cases = Path(__file__).with_name("cases.py")
    result = python("-m", "pytest", "-n0", "--tb=short", cases, TF_USE_LEGACY_KERAS="1")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
def test_the_package_leaves_it_out_and_the_wrong_order_is_explained():
    script = """
import os, sys
import featnet_tf
assert not {"tensorflow_recommenders", "tf_keras", "keras_tuner"} & set(sys.modules)
assert "TF_USE_LEGACY_KERAS" not in os.environ
import featnet_tf.recommenders
"""
    error = python("-c", script).stderr
    assert "ImportError: TensorFlow Recommenders" in error and "before every other import" in error
