"""Lists the packages. pyproject.toml can map the top-level folders into `titofuzz`, but cannot search them."""

from setuptools import find_packages, setup

packages = find_packages("src")
for folder in ("properties", "reports", "strategies"):
    packages += [f"titofuzz.{folder}", *(f"titofuzz.{folder}.{name}" for name in find_packages(folder))]

setup(packages=packages)
