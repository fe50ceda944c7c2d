from setuptools import setup

setup(cffi_modules=["tools/build_binding.py:ffi"], options={"bdist_wheel": {"py_limited_api": "cp313"}})
