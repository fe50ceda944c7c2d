from setuptools import setup
from setuptools.command.build_ext import build_ext


class BuildForEveryPython(build_ext):
    """Python 3.15 would name the building machine in the file's suffix: 3.13, 3.14 and boards skip that."""

    def get_ext_filename(self, fullname):
        return f"{fullname.replace('.', '/')}.abi3.so"


setup(
    cffi_modules=["tools/build_binding.py:ffi"],
    cmdclass={"build_ext": BuildForEveryPython},
    options={"bdist_wheel": {"py_limited_api": "cp313"}},
)
