"""The one thing setup.cfg cannot say: the optional C extension."""

from glob import glob

from setuptools import Extension, setup

native = Extension(
    "unixmr.host.sorting._native",
    sources=sorted(glob("unixmr/host/sorting/native/*.c")),
    depends=["unixmr/host/sorting/native/native.h"],
    extra_compile_args=["-O3", "-std=gnu11", "-g0", "-fvisibility=hidden"],
    py_limited_api=True,
    optional=True,  # Without a compiler, sort(1) does the sorting.
)

setup(ext_modules=[native])
