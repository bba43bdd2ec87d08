"""What goes into the wheel. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["featnet_tf", "featnet_tf.*"]),
    py_modules=["featnet_cli"],
    package_data={"featnet_tf": ["py.typed"]},
)
